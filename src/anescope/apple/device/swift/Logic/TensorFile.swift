import Foundation

/// NumPy's `.npy`, so that `numpy.save` can replace any input or expected output.
enum TensorFile {
    private static let magic = Data([0x93] + Array("NUMPY".utf8))
    private static let types: [String: ElementType] = [
        "<f2": .float16, "<f4": .float32, "<f8": .float64, "<i4": .int32, "<i8": .int64,
        "|i1": .int8, "|u1": .uint8, "|b1": .uint8,
    ]

    static func read(_ url: URL) throws -> Tensor {
        try parse(Data(contentsOf: url, options: .mappedIfSafe), name: url.lastPathComponent)
    }

    static func parse(_ file: Data, name: String) throws -> Tensor {
        guard file.count >= 12, file.starts(with: magic) else {
            throw Failure("\(name) is not an .npy file.")
        }
        let preamble = Array(file.prefix(12))
        let start = preamble[6] == 1 ? 10 : 12
        let length = preamble[8..<start].reversed().reduce(0) { $0 << 8 | Int($1) }
        let header = String(decoding: file.dropFirst(start).prefix(length), as: UTF8.self)
        guard let type = text(in: header, after: "'descr': '", upTo: "'").flatMap({ types[$0] }),
            let dims = text(in: header, after: "'shape': (", upTo: ")"),
            header.contains("'fortran_order': False")
        else {
            throw Failure("\(name) is not a little-endian array of numbers in C order.")
        }
        let shape = dims.split(whereSeparator: { !$0.isNumber }).compactMap { Int($0) }
        let data = file.dropFirst(start + length)
        guard Double(data.count) == shape.reduce(Double(type.size), { $0 * Double($1) }) else {
            throw Failure("\(name) is truncated: \(data.count) bytes do not make shape \(shape).")
        }
        return Tensor(type: type, shape: shape, data: data)
    }

    private static func text(in header: String, after key: String, upTo end: Character) -> String? {
        header.range(of: key).map { found in
            String(header[found.upperBound...].prefix(while: { $0 != end }))
        }
    }
}
