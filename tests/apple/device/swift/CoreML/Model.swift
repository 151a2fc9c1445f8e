// The stand-in cannot run a model. It does what the word in the package's `stand-in.txt` says,
// which is what tests/apple/device/examples.py builds the real model to do.
import CoreVideo
import Foundation

struct Refusal: LocalizedError {
    let errorDescription: String?
}

public enum MLComputeUnits {
    case cpuOnly, cpuAndGPU, all, cpuAndNeuralEngine
}

public final class MLModelConfiguration {
    public var computeUnits = MLComputeUnits.all
    public var functionName: String?
    public init() {}
}

public struct MLImageConstraint {
    public let pixelFormatType = kCVPixelFormatType_32BGRA
}

public struct MLFeatureDescription {
    public let name: String
    public let type: MLFeatureType
    public var imageConstraint: MLImageConstraint? { type == .image ? MLImageConstraint() : nil }
}

public struct MLModelDescription {
    public let inputDescriptionsByName, stateDescriptionsByName: [String: MLFeatureDescription]
}

public final class MLState {
    let total = MLMultiArray(Array(repeating: 0, count: 6), shape: [2, 3], .float16)

    public func withMultiArray<R>(for name: String, _ body: (MLMultiArray) throws -> R) rethrows
        -> R
    {
        precondition(name == "runningTotal")
        return try body(total)
    }
}

func behaviour(of compiled: URL) throws -> String {
    precondition(compiled.pathExtension == "mlmodelc", "only a compiled model loads")
    return try String(contentsOf: compiled.appendingPathComponent("stand-in.txt"), encoding: .utf8)
}

public final class MLModel {
    public let modelDescription: MLModelDescription
    private let kind: String
    private let configuration: MLModelConfiguration

    public static func compileModel(at url: URL) throws -> URL {
        let folder = FileManager.default.temporaryDirectory
        let compiled = folder.appendingPathComponent("\(UUID().uuidString).mlmodelc")
        try FileManager.default.copyItem(at: url, to: compiled)
        return compiled
    }

    public init(contentsOf url: URL, configuration: MLModelConfiguration) throws {
        kind = try behaviour(of: url)
        self.configuration = configuration
        if kind == "unloadable" { throw Refusal(errorDescription: "The stand-in refuses to load.") }
        let input = MLFeatureDescription(
            name: "input_x", type: kind == "image" ? .image : .multiArray)
        let state = MLFeatureDescription(name: "runningTotal", type: .state)
        modelDescription = MLModelDescription(
            inputDescriptionsByName: [input.name: input],
            stateDescriptionsByName: kind == "stateful" ? [state.name: state] : [:])
    }

    public func makeState() -> MLState { MLState() }

    public func prediction(from input: MLFeatureProvider, using state: MLState) throws
        -> MLFeatureProvider
    {
        let x = input.featureValue(for: "input_x")!.multiArrayValue!
        state.total.values = zip(state.total.values, x.values).map(+)
        return try output(state.total.values, like: x)
    }

    public func prediction(from input: MLFeatureProvider) throws -> MLFeatureProvider {
        let given = input.featureValue(for: "input_x")!
        if let image = given.imageBufferValue { return try separate(image) }
        let x = given.multiArrayValue!
        if kind == "stateful" { throw Refusal(errorDescription: "The model needs a state.") }
        if kind == "classifier" { return try classify(x.values) }
        var values = x.values.map { $0 * (configuration.functionName == "triple" ? 3 : 2) }
        if kind == "faulty" && configuration.computeUnits == .cpuAndNeuralEngine { values[4] += 10 }
        return try output(values, like: x)
    }

    private func output(_ values: [Double], like x: MLMultiArray) throws -> MLFeatureProvider {
        let array = MLMultiArray(values, shape: x.shape.map(\.intValue), .float16)
        return try MLDictionaryFeatureProvider(dictionary: [
            "outY": MLFeatureValue(multiArray: array)
        ])
    }

    /// The image itself, and its red, green and blue planes as a tensor.
    private func separate(_ image: CVPixelBuffer) throws -> MLFeatureProvider {
        var values: [Double] = []
        for byte in [2, 1, 0] {
            for pixel in 0..<image.height * image.width {
                let offset =
                    pixel / image.width * image.bytesPerRow + pixel % image.width * 4 + byte
                values.append(Double(image.memory.load(fromByteOffset: offset, as: UInt8.self)))
            }
        }
        let planes = MLMultiArray(values, shape: [1, 3, image.height, image.width], .float32)
        return try MLDictionaryFeatureProvider(dictionary: [
            "planes": MLFeatureValue(multiArray: planes),
            "picture": MLFeatureValue(pixelBuffer: image),
        ])
    }

    private func classify(_ scores: [Double]) throws -> MLFeatureProvider {
        let labels = ["zebra", "ant", "moth"]
        let pairs = zip(labels, scores).map { (AnyHashable($0), NSNumber(value: $1)) }
        return try MLDictionaryFeatureProvider(dictionary: [
            "label": MLFeatureValue(.string, labels[scores.firstIndex(of: scores.max()!)!]),
            "probs": MLFeatureValue(.dictionary, Dictionary(uniqueKeysWithValues: pairs)),
        ])
    }
}
