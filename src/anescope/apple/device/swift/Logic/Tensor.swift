import Foundation

/// Spelt as NumPy spells them.
enum ElementType: String, Codable, CaseIterable {
    case float16, float32, float64, int8, int32, int64, uint8

    var size: Int {
        switch self {
        case .int8, .uint8: return 1
        case .float16: return 2
        case .float32, .int32: return 4
        case .float64, .int64: return 8
        }
    }

    func load(from address: UnsafeRawPointer) -> Double {
        switch self {
        case .float16: return Double(address.loadUnaligned(as: Float16.self))
        case .float32: return Double(address.loadUnaligned(as: Float.self))
        case .float64: return address.loadUnaligned(as: Double.self)
        case .int8: return Double(address.loadUnaligned(as: Int8.self))
        case .int32: return Double(address.loadUnaligned(as: Int32.self))
        case .int64: return Double(address.loadUnaligned(as: Int64.self))
        case .uint8: return Double(address.loadUnaligned(as: UInt8.self))
        }
    }

    /// Floats are rounded. An integer type refuses a value that it cannot hold.
    func store(_ value: Double, at address: UnsafeMutableRawPointer) throws {
        func put<T>(_ converted: T?) throws {
            guard let converted else { throw Failure("\(value) does not fit \(rawValue).") }
            withUnsafeBytes(of: converted) {
                address.copyMemory(from: $0.baseAddress!, byteCount: $0.count)
            }
        }
        switch self {
        case .float16: try put(Float16(value))
        case .float32: try put(Float(value))
        case .float64: try put(value)
        case .int8: try put(Int8(exactly: value))
        case .int32: try put(Int32(exactly: value))
        case .int64: try put(Int64(exactly: value))
        case .uint8: try put(UInt8(exactly: value))
        }
    }
}

/// Densely packed, in C order. In JSON, `data` is base64.
struct Tensor: Codable, Equatable {
    let type: ElementType
    let shape: [Int]
    let data: Data

    var count: Int { shape.reduce(1, *) }

    /// Lends a function that reads one element, which spares a wide copy of a large tensor.
    func reading<R>(_ body: ((Int) -> Double) throws -> R) rethrows -> R {
        try data.withUnsafeBytes { (bytes: UnsafeRawBufferPointer) in
            try body { type.load(from: bytes.baseAddress! + $0 * type.size) }
        }
    }

    func prefix(_ limit: Int) -> [Double] {
        reading { element in (0..<min(count, limit)).map { element($0) } }
    }

    func index(of position: Int) -> [Int] {
        var rest = position
        var index = shape
        for axis in shape.indices.reversed() {
            (rest, index[axis]) = rest.quotientAndRemainder(dividingBy: shape[axis])
        }
        return index
    }

    /// Copies into memory whose rows may be padded. Strides count elements.
    func write(to base: UnsafeMutableRawPointer, as target: ElementType, strides: [Int]) throws {
        try reading { element in
            try Tensor.visit(shape, strides) { position, offset in
                try target.store(element(position), at: base + offset * target.size)
            }
        }
    }

    /// Calls `body` with each element's position in C order and its offset by `strides`.
    static func visit(_ shape: [Int], _ strides: [Int], _ body: (Int, Int) throws -> Void) rethrows
    {
        var index = shape.map { _ in 0 }
        var offset = 0
        for position in 0..<shape.reduce(1, *) {
            try body(position, offset)
            for axis in shape.indices.reversed() {
                index[axis] += 1
                offset += strides[axis]
                if index[axis] < shape[axis] { break }
                offset -= strides[axis] * shape[axis]
                index[axis] = 0
            }
        }
    }
}

extension Tensor {
    init(_ type: ElementType, shape: [Int], element: (Int) -> Double) throws {
        let count = shape.reduce(1, *)
        var data = Data(count: count * type.size)
        try data.withUnsafeMutableBytes { (bytes: UnsafeMutableRawBufferPointer) in
            for position in 0..<count {
                try type.store(element(position), at: bytes.baseAddress! + position * type.size)
            }
        }
        self.init(type: type, shape: shape, data: data)
    }

    /// Packs strided memory. Core ML pads the rows of the Neural Engine's fp16 outputs.
    init(_ type: ElementType, shape: [Int], from base: UnsafeRawPointer, strides: [Int]) {
        let size = type.size
        var data = Data(count: shape.reduce(size, *))
        data.withUnsafeMutableBytes { (bytes: UnsafeMutableRawBufferPointer) in
            Tensor.visit(shape, strides) { position, offset in
                (bytes.baseAddress! + position * size)
                    .copyMemory(from: base + offset * size, byteCount: size)
            }
        }
        self.init(type: type, shape: shape, data: data)
    }
}
