import Foundation

/// All that the benchmark asks of Core ML and of the system.
protocol Backend {
    var hardware: Hardware { get }
    var thermalState: String? { get }
    var footprintBytes: Int? { get }

    /// Writes a compiled model at `destination`.
    func compile(_ model: URL, to destination: URL) throws
    func load(_ compiled: URL, for testCase: Case, on units: ComputeUnits) throws -> LoadedModel
    func plan(_ compiled: URL, for testCase: Case, on units: ComputeUnits) async throws
        -> [PlannedOp]
}

protocol LoadedModel {
    /// Starts again from this state. What is not given is zeros.
    func reset(to state: [String: Tensor]) throws
    /// Converts the inputs once, so that `predict` times Core ML alone.
    func setInputs(_ inputs: [String: Tensor]) throws
    func predict() throws
    /// Those of the last prediction.
    func outputs() throws -> StepResult
}
