import Foundation

// anescope's `results.py` reads these types, and documents their fields.

struct Hardware: Encodable {
    let identifier: String
    let system: String
    let simulator: Bool
}

struct StepResult: Encodable {
    var outputs: [String: Tensor] = [:]
    var texts: [String: String] = [:]
    var comparisons: [Comparison] = []
}

struct PlannedOp: Encodable {
    let name: String
    let type: String
    let device: String?
    let supported: [String]?
    let cost: Double?
}

struct Run: Encodable {
    enum Status: String, Encodable {
        case passed, failed, error, unchecked
    }

    let computeUnits: ComputeUnits
    var status = Status.unchecked
    var error: String?
    var steps: [StepResult] = []
    var coldLoadMs: Double?
    var warmLoadMs: Double?
    var predictionsMs: [Double] = []
    var baselineMemoryBytes: Int?
    var peakMemoryBytes: Int?
    var thermalBefore: String?
    var thermalAfter: String?
    var plan: [PlannedOp]?
    var planError: String?

    var failures: [String] {
        var messages = error.map { [$0] } ?? []
        for (index, step) in steps.enumerated() {
            let prefix = steps.count > 1 ? "Step \(index + 1): " : ""
            messages += step.comparisons.filter { !$0.passed }.map { prefix + $0.message }
        }
        return messages
    }
}

struct CaseResult: Encodable {
    let name: String
    let function: String?
    let labels: [String]?
    let tags: [String: String]?
    let tolerance: Double
    var inputs: [[String: Tensor]] = []
    var state: [String: Tensor] = [:]
    var compileMs: Double?
    var notes: [String] = []
    var runs: [Run] = []
}

struct Results: Encodable {
    static let name = "anescope-device-results"

    let format = Results.name
    let formatVersion = 1
    let hardware: Hardware
    var cases: [CaseResult] = []
    var planned: [String]?

    func json() throws -> Data {
        let encoder = JSONEncoder()
        encoder.keyEncodingStrategy = .convertToSnakeCase
        encoder.outputFormatting = [.sortedKeys, .withoutEscapingSlashes]
        encoder.nonConformingFloatEncodingStrategy = .convertToString(
            positiveInfinity: "inf", negativeInfinity: "-inf", nan: "nan")
        return try encoder.encode(self)
    }
}
