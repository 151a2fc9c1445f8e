import CoreML

/// A compute plan as a flat list in program order, without the constants.
@available(iOS 17.4, macOS 14.4, *)
struct PlanReader {
    let plan: MLComputePlan
    let function: String

    func ops(in structure: MLModelStructure) -> [PlannedOp] {
        switch structure {
        case .program(let program):
            return program.functions[function].map { ops(in: $0.block) } ?? []
        case .neuralNetwork(let network):
            // The type tells anescope to spread a layer over the ops that equal it.
            return network.layers.flatMap { layer -> [PlannedOp] in
                let usage = plan.deviceUsage(for: layer)
                return layer.outputNames.map { planned($0, "layer", usage, cost: nil) }
            }
        case .pipeline(let pipeline):
            return pipeline.subModels.flatMap { ops(in: $0) }
        default:
            return []
        }
    }

    private func ops(in block: MLModelStructure.Program.Block) -> [PlannedOp] {
        var found: [PlannedOp] = []
        for op in block.operations {
            let type = op.operatorName
            if type == "const" || type.contains("constexpr_") { continue }
            let cost = plan.estimatedCost(of: op)?.weight
            found.append(
                planned(op.outputs.first?.name ?? "", type, plan.deviceUsage(for: op), cost: cost))
            found += op.blocks.flatMap { ops(in: $0) }
        }
        return found
    }

    private func planned(
        _ output: String, _ type: String, _ usage: MLComputePlan.DeviceUsage?, cost: Double?
    ) -> PlannedOp {
        PlannedOp(
            name: output, type: type, device: usage.flatMap { label($0.preferred) },
            supported: usage?.supported.compactMap(label), cost: cost)
    }

    private func label(_ device: MLComputeDevice) -> String? {
        switch device {
        case .cpu: return "CPU"
        case .gpu: return "GPU"
        case .neuralEngine: return "ANE"
        @unknown default: return nil
        }
    }
}
