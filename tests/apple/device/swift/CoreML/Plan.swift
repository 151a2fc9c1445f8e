// The stand-in plans only the models that multiply by a constant.
import Foundation

public enum MLComputeDevice {
    case cpu(Int), gpu(Int), neuralEngine(Int)
}

public enum MLModelStructure {
    public struct Program {
        public struct Function { public let block: Block }
        public struct Block { public let operations: [Operation] }
        public struct NamedValueType { public let name: String }
        public struct Operation {
            public let operatorName: String
            public let outputs: [NamedValueType]
            public let blocks: [Block] = []
        }
        public let functions: [String: Function]
    }
    public struct NeuralNetwork {
        public struct Layer {
            public let name, type: String
            public let outputNames: [String]
        }
        public let layers: [Layer]
    }
    public struct Pipeline { public let subModels: [MLModelStructure] }

    case program(Program), neuralNetwork(NeuralNetwork), pipeline(Pipeline), unsupported
}

public struct MLComputePlan {
    public struct DeviceUsage {
        public let preferred: MLComputeDevice
        public let supported: [MLComputeDevice]
    }
    public struct Cost { public let weight: Double }

    public let modelStructure: MLModelStructure
    let usage: DeviceUsage

    public static func load(contentsOf url: URL, configuration: MLModelConfiguration) async throws
        -> MLComputePlan
    {
        guard try ["scale", "faulty"].contains(behaviour(of: url)) else {
            throw Refusal(errorDescription: "The stand-in cannot plan this model.")
        }
        let block = MLModelStructure.Program.Block(operations: [
            .init(operatorName: "const", outputs: [.init(name: "outY_y")]),
            .init(operatorName: "ios18.mul", outputs: [.init(name: "outY")]),
        ])
        let functions = [
            configuration.functionName ?? "main": MLModelStructure.Program.Function(block: block)
        ]
        let devices: [MLComputeDevice] =
            configuration.computeUnits == .cpuOnly ? [.cpu(0)] : [.neuralEngine(0), .cpu(0)]
        return MLComputePlan(
            modelStructure: .program(.init(functions: functions)),
            usage: DeviceUsage(preferred: devices[0], supported: devices))
    }

    public func deviceUsage(for operation: MLModelStructure.Program.Operation) -> DeviceUsage? {
        usage
    }
    public func deviceUsage(for layer: MLModelStructure.NeuralNetwork.Layer) -> DeviceUsage? {
        usage
    }
    public func estimatedCost(of operation: MLModelStructure.Program.Operation) -> Cost? {
        Cost(weight: 1)
    }
}
