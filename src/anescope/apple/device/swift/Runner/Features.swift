import CoreML
import Foundation

/// Tensors to Core ML's feature values and back.
enum Features {
    // int8 goes by its value, because only the iOS 26 SDK has a name for it.
    private static let dataTypes: [ElementType: MLMultiArrayDataType?] = [
        .float16: MLMultiArrayDataType.float16, .float32: MLMultiArrayDataType.float32,
        .float64: MLMultiArrayDataType.double, .int32: MLMultiArrayDataType.int32,
        .int8: MLMultiArrayDataType(rawValue: 0x20000 | 8),
    ]

    static func value(of tensor: Tensor, as type: InputType, for description: MLFeatureDescription)
        throws -> MLFeatureValue
    {
        if let format = description.imageConstraint?.pixelFormatType {
            return try MLFeatureValue(pixelBuffer: Pixels.buffer(of: tensor, format: format))
        }
        if description.type == .double { return MLFeatureValue(double: tensor.prefix(1)[0]) }
        if description.type == .int64, let whole = Int64(exactly: tensor.prefix(1)[0]) {
            return MLFeatureValue(int64: whole)
        }
        guard let element = ElementType(rawValue: type.rawValue),
            let dataType = dataTypes[element] ?? nil
        else {
            throw Failure("The input '\(description.name)' cannot have the type \(type.rawValue).")
        }
        let array = try MLMultiArray(
            shape: tensor.shape.map { NSNumber(value: $0) }, dataType: dataType)
        try fill(array, with: tensor)
        return MLFeatureValue(multiArray: array)
    }

    static func fill(_ array: MLMultiArray, with tensor: Tensor) throws {
        let shape = array.shape.map(\.intValue)
        guard shape == tensor.shape else {
            throw Failure("A tensor of shape \(tensor.shape) does not fit Core ML's \(shape).")
        }
        let type = try elementType(of: array)
        try array.withUnsafeMutableBytes { bytes, strides in
            guard let base = bytes.baseAddress else { return }
            try tensor.write(to: base, as: type, strides: strides)
        }
    }

    /// Nil for a sequence. A dictionary becomes its values, in the order of `labels`.
    static func tensor(of value: MLFeatureValue, labels: [String]?) throws -> Tensor? {
        if let array = value.multiArrayValue { return try tensor(of: array) }
        if let buffer = value.imageBufferValue { return try Pixels.tensor(of: buffer) }
        switch value.type {
        case .double:
            return try Tensor(.float64, shape: []) { _ in value.doubleValue }
        case .int64:
            return try Tensor(.int64, shape: []) { _ in Double(value.int64Value) }
        case .dictionary:
            let pairs = value.dictionaryValue.map { ("\($0.key.base)", $0.value.doubleValue) }
            let table = Dictionary(pairs) { first, _ in first }
            let order = labels ?? table.keys.sorted()
            return try Tensor(.float64, shape: [order.count]) { table[order[$0]] ?? .nan }
        default:
            return nil
        }
    }

    private static func tensor(of array: MLMultiArray) throws -> Tensor {
        let type = try elementType(of: array)
        let shape = array.shape.map(\.intValue)
        return array.withUnsafeBytes { (bytes: UnsafeRawBufferPointer) -> Tensor in
            guard let base = bytes.baseAddress else {
                return Tensor(type: type, shape: shape, data: Data())
            }
            return Tensor(type, shape: shape, from: base, strides: array.strides.map(\.intValue))
        }
    }

    private static func elementType(of array: MLMultiArray) throws -> ElementType {
        guard let type = dataTypes.first(where: { $0.value == array.dataType })?.key else {
            throw Failure("Core ML's data type \(array.dataType.rawValue) is unknown to this app.")
        }
        return type
    }
}
