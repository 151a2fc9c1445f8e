import Foundation

enum ComputeUnits: String, Codable {
    case cpu, gpu, ane, all
}

enum InputType: String, Codable {
    case float16, float32, float64, int8, int32, image

    /// Also the spellings of PyTorch's iOS TestApp.
    init?(spelling: String) {
        self.init(rawValue: ["float": "float32", "uint8_t": "int32"][spelling] ?? spelling)
    }
}

struct InputSpec: Decodable, Equatable {
    let name: String
    var shape: [Int]
    var type: InputType
}

struct Case: Decodable {
    /// Paths of tensor files by feature name.
    struct Step: Decodable {
        let inputs: [String: String]
        let expected: [String: String]?
    }

    let name: String
    let model: String
    var inputs: [InputSpec]
    let steps: [Step]
    let function: String?
    let state: [String: String]?
    let labels: [String]?
    let tolerance: Double?
    let tags: [String: String]?
}

/// `config.json`, which anescope's `config.py` writes and checks more thoroughly.
struct Config {
    static let formatVersion = 1

    let warmup: Int
    let iterations: Int
    let computeUnits: [ComputeUnits]
    let tolerance: Double
    let printOutput: Bool
    let cases: [Case]

    private struct Stored: Decodable {
        let formatVersion, warmup, iterations, iter: Int?
        let computeUnits: [ComputeUnits]?
        let tolerance: Double?
        let printOutput: Bool?
        let inputDims, inputType: String?
        let cases: [Case]
    }

    init(json: Data) throws {
        let stored = try Config.decode(json)
        guard (stored.formatVersion ?? 1) <= Config.formatVersion else {
            throw Failure("config.json is newer than this app; generate the project again.")
        }
        warmup = stored.warmup ?? 10
        iterations = stored.iter ?? stored.iterations ?? 50
        computeUnits = stored.computeUnits ?? [.cpu, .ane]
        tolerance = stored.tolerance ?? 0.02
        printOutput = stored.printOutput ?? false
        cases = try stored.cases.map { try Config.applyingTestAppKeys(stored, to: $0) }
        guard warmup >= 0, iterations >= 1 else {
            throw Failure("In config.json, warmup must be 0 or more, and iterations 1 or more.")
        }
        guard !computeUnits.isEmpty, !cases.isEmpty, !cases.contains(where: \.steps.isEmpty) else {
            throw Failure("In config.json, compute_units, cases and steps must not be empty.")
        }
        for spec in cases.flatMap(\.inputs) where spec.shape.contains(where: { $0 < 1 }) {
            throw Failure("In config.json, the shape of '\(spec.name)' must be sizes above 0.")
        }
    }

    private static func decode(_ json: Data) throws -> Stored {
        func place(_ path: [CodingKey]) -> String { path.map(\.stringValue).joined(separator: ".") }
        func wrong(_ context: DecodingError.Context) -> Failure {
            let subject = context.codingPath.isEmpty ? "the text" : place(context.codingPath)
            return Failure("In config.json, \(subject) is wrong: \(context.debugDescription)")
        }
        let decoder = JSONDecoder()
        decoder.keyDecodingStrategy = .convertFromSnakeCase
        do {
            return try decoder.decode(Stored.self, from: json)
        } catch DecodingError.keyNotFound(let key, let context) {
            throw Failure("In config.json, \(place(context.codingPath + [key])) is missing.")
        } catch DecodingError.typeMismatch(_, let context) {
            throw wrong(context)
        } catch DecodingError.dataCorrupted(let context) {
            throw wrong(context)
        }
    }

    /// `"input_dims": "1,3,224,224;1,8"` and `"input_type": "float"` override a case's inputs.
    private static func applyingTestAppKeys(_ stored: Stored, to given: Case) throws -> Case {
        func parts(_ text: String?, _ separator: Character) -> [String] {
            (text ?? "").split(separator: separator)
                .map { $0.trimmingCharacters(in: .whitespaces) }.filter { !$0.isEmpty }
        }
        var edited = given
        let count = given.inputs.count
        let shapes = parts(stored.inputDims, ";").map { dims in
            parts(dims, ",").map { Int($0) ?? 0 }
        }
        var types = parts(stored.inputType, ";").map { InputType(spelling: $0) }
        if types.count == 1 { types = Array(repeating: types[0], count: count) }
        guard [0, count].contains(shapes.count), [0, count].contains(types.count),
            !types.contains(nil)
        else {
            throw Failure(
                "In config.json, input_dims and input_type need a shape and a known type "
                    + "for each of the \(count) inputs of '\(given.name)'.")
        }
        for (index, spec) in given.inputs.enumerated() {
            if !shapes.isEmpty {
                edited.inputs[index].shape =
                    spec.type == .image ? pixels(shapes[index]) : shapes[index]
            }
            if !types.isEmpty, spec.type != .image, let type = types[index] {
                edited.inputs[index].type = type
            }
        }
        return edited
    }

    /// PyTorch's `[1, C, H, W]` as `[H, W, C]`, or `[H, W]` for one channel.
    private static func pixels(_ shape: [Int]) -> [Int] {
        guard shape.count == 4 else { return shape }
        return shape[1] == 1 ? [shape[2], shape[3]] : [shape[2], shape[3], shape[1]]
    }
}
