import CoreML
import Foundation

struct CoreMLBackend: Backend {
    var hardware: Hardware { Sensors.hardware }
    var thermalState: String? { Sensors.thermalState }
    var footprintBytes: Int? { Sensors.footprintBytes }

    func compile(_ model: URL, to destination: URL) throws {
        try FileManager.default.moveItem(at: MLModel.compileModel(at: model), to: destination)
    }

    func load(_ compiled: URL, for testCase: Case, on units: ComputeUnits) throws -> LoadedModel {
        let model = try MLModel(contentsOf: compiled, configuration: configuration(testCase, units))
        return CoreMLModel(model, testCase)
    }

    func plan(_ compiled: URL, for testCase: Case, on units: ComputeUnits) async throws
        -> [PlannedOp]
    {
        guard #available(iOS 17.4, macOS 14.4, *) else { throw Failure("It needs iOS 17.4.") }
        let plan = try await MLComputePlan.load(
            contentsOf: compiled, configuration: configuration(testCase, units))
        return PlanReader(plan: plan, function: testCase.function ?? "main").ops(
            in: plan.modelStructure)
    }

    private func configuration(_ testCase: Case, _ units: ComputeUnits) throws
        -> MLModelConfiguration
    {
        let configuration = MLModelConfiguration()
        switch units {
        case .cpu: configuration.computeUnits = .cpuOnly
        case .gpu: configuration.computeUnits = .cpuAndGPU
        case .ane: configuration.computeUnits = .cpuAndNeuralEngine
        case .all: configuration.computeUnits = .all
        }
        if let function = testCase.function {
            guard #available(iOS 18.0, macOS 15.0, *) else {
                throw Failure("Choosing a function needs iOS 18.")
            }
            configuration.functionName = function
        }
        return configuration
    }
}

/// Its methods are synchronous on purpose: async code would select Core ML's async `prediction`.
final class CoreMLModel: LoadedModel {
    private let model: MLModel
    private let testCase: Case
    /// An `MLState`, which a stored property cannot name before iOS 18.
    private var state: AnyObject?
    private var inputs: MLFeatureProvider?
    private var prediction: MLFeatureProvider?

    init(_ model: MLModel, _ testCase: Case) {
        self.model = model
        self.testCase = testCase
    }

    func reset(to tensors: [String: Tensor]) throws {
        guard #available(iOS 18.0, macOS 15.0, *) else { return }
        let known = model.modelDescription.stateDescriptionsByName
        if known.isEmpty && tensors.isEmpty { return }
        let fresh = model.makeState()
        for (name, tensor) in tensors {
            guard known[name] != nil else { throw Failure("The model has no state '\(name)'.") }
            try fresh.withMultiArray(for: name) { try Features.fill($0, with: tensor) }
        }
        state = fresh
    }

    func setInputs(_ tensors: [String: Tensor]) throws {
        var values: [String: Any] = [:]
        for (name, tensor) in tensors {
            guard let description = model.modelDescription.inputDescriptionsByName[name] else {
                throw Failure("The model has no input '\(name)'.")
            }
            let type = testCase.inputs.first { $0.name == name }?.type ?? .float32
            values[name] = try Features.value(of: tensor, as: type, for: description)
        }
        inputs = try MLDictionaryFeatureProvider(dictionary: values)
    }

    func predict() throws {
        guard let inputs else { throw Failure("The model was given no inputs.") }
        // Letting go of the last outputs first lets Core ML use their buffers again.
        prediction = nil
        if #available(iOS 18.0, macOS 15.0, *), let state = state as? MLState {
            prediction = try model.prediction(from: inputs, using: state)
        } else {
            prediction = try model.prediction(from: inputs)
        }
    }

    func outputs() throws -> StepResult {
        var step = StepResult()
        for name in prediction?.featureNames ?? [] {
            guard let value = prediction?.featureValue(for: name) else { continue }
            if value.type == .string {
                step.texts[name] = value.stringValue
            } else {
                step.outputs[name] = try Features.tensor(of: value, labels: testCase.labels)
            }
        }
        return step
    }
}
