// A stand-in for the part of Core ML that the app calls. It proves our logic, not Apple's API.
import CoreVideo
import Foundation

public enum MLMultiArrayDataType: Int {
    case float16 = 0x10010, float32 = 0x10020, double = 0x10040, int32 = 0x20020
}

/// Rows are padded to 32 elements with NaN, so code that ignores the strides fails.
public final class MLMultiArray {
    public let shape, strides: [NSNumber]
    public let dataType: MLMultiArrayDataType
    private var bytes: [UInt8]
    private let rowLength, rowCount, rowStride: Int

    public init(shape: [NSNumber], dataType: MLMultiArrayDataType) throws {
        let dims = shape.map(\.intValue)
        rowLength = dims.last!
        rowCount = dims.dropLast().reduce(1, *)
        rowStride = (rowLength / 32 + 1) * 32
        let padded = dims.dropLast() + [rowStride]
        strides = dims.indices.map { NSNumber(value: padded.dropFirst($0 + 1).reduce(1, *)) }
        bytes = Array(repeating: 0xFF, count: rowCount * rowStride * 8)
        (self.shape, self.dataType) = (shape, dataType)
    }

    convenience init(_ values: [Double], shape: [Int], _ dataType: MLMultiArrayDataType) {
        try! self.init(shape: shape.map { NSNumber(value: $0) }, dataType: dataType)
        self.values = values
    }

    public func withUnsafeBytes<R>(_ body: (UnsafeRawBufferPointer) throws -> R) rethrows -> R {
        try bytes.withUnsafeBytes(body)
    }

    public func withUnsafeMutableBytes<R>(
        _ body: (UnsafeMutableRawBufferPointer, [Int]) throws -> R
    ) rethrows -> R {
        let strides = strides.map(\.intValue)
        return try bytes.withUnsafeMutableBytes { try body($0, strides) }
    }

    private var offsets: [Int] {
        (0..<rowCount * rowLength).map { $0 / rowLength * rowStride + $0 % rowLength }
    }

    var values: [Double] {
        get {
            withUnsafeBytes { raw in
                switch dataType {
                case .float16: return offsets.map { Double(raw.bindMemory(to: Float16.self)[$0]) }
                case .float32: return offsets.map { Double(raw.bindMemory(to: Float.self)[$0]) }
                case .double: return offsets.map { raw.bindMemory(to: Double.self)[$0] }
                case .int32: return offsets.map { Double(raw.bindMemory(to: Int32.self)[$0]) }
                }
            }
        }
        set {
            for (offset, value) in zip(offsets, newValue) {
                withUnsafeMutableBytes { raw, _ in
                    switch dataType {
                    case .float16: raw.bindMemory(to: Float16.self)[offset] = Float16(value)
                    case .float32: raw.bindMemory(to: Float.self)[offset] = Float(value)
                    case .double: raw.bindMemory(to: Double.self)[offset] = value
                    case .int32: raw.bindMemory(to: Int32.self)[offset] = Int32(value)
                    }
                }
            }
        }
    }
}

public enum MLFeatureType {
    case int64, double, string, image, multiArray, dictionary, sequence, state
}

public final class MLFeatureValue {
    public let type: MLFeatureType
    private let value: Any

    init(_ type: MLFeatureType, _ value: Any) { (self.type, self.value) = (type, value) }

    public convenience init(multiArray: MLMultiArray) { self.init(.multiArray, multiArray) }
    public convenience init(pixelBuffer: CVPixelBuffer) { self.init(.image, pixelBuffer) }
    public convenience init(double: Double) { self.init(.double, double) }
    public convenience init(int64: Int64) { self.init(.int64, int64) }

    public var multiArrayValue: MLMultiArray? { value as? MLMultiArray }
    public var imageBufferValue: CVPixelBuffer? { value as? CVPixelBuffer }
    public var doubleValue: Double { value as? Double ?? 0 }
    public var int64Value: Int64 { value as? Int64 ?? 0 }
    public var stringValue: String { value as? String ?? "" }
    public var dictionaryValue: [AnyHashable: NSNumber] { value as? [AnyHashable: NSNumber] ?? [:] }
}

public protocol MLFeatureProvider {
    var featureNames: Set<String> { get }
    func featureValue(for name: String) -> MLFeatureValue?
}

public final class MLDictionaryFeatureProvider: MLFeatureProvider {
    private let values: [String: Any]

    public init(dictionary: [String: Any]) throws { values = dictionary }

    public var featureNames: Set<String> { Set(values.keys) }
    public func featureValue(for name: String) -> MLFeatureValue? {
        values[name] as? MLFeatureValue
    }
}
