import Foundation

/// Runs the cases of a project. The tests and the app both go through here.
struct Benchmark {
    let root: URL
    let config: Config
    let backend: Backend
    let log: (String) -> Void

    init(root: URL, backend: Backend, log: @escaping (String) -> Void) throws {
        config = try Config(json: Data(contentsOf: root.appendingPathComponent("config.json")))
        self.root = root
        self.backend = backend
        self.log = log
        log("\(backend.hardware.identifier), \(backend.hardware.system)")
        if backend.hardware.simulator { log("A simulator has no Neural Engine.") }
    }

    /// Whatever goes wrong is part of the result.
    func run(_ testCase: Case) async -> CaseResult {
        log("\n\(testCase.name)")
        var result = CaseResult(
            name: testCase.name, function: testCase.function, labels: testCase.labels,
            tags: testCase.tags, tolerance: testCase.tolerance ?? config.tolerance)
        let files = FileManager.default
        let scratch = files.temporaryDirectory.appendingPathComponent(UUID().uuidString)
        defer { try? files.removeItem(at: scratch) }
        do {
            let expected = try readTensors(of: testCase, into: &result)
            try files.createDirectory(at: scratch, withIntermediateDirectories: true)
            let model = root.appendingPathComponent(testCase.model)
            var compiled = scratch.appendingPathComponent("model.mlmodelc")
            if model.pathExtension == "mlmodelc" {
                try files.copyItem(at: model, to: compiled)
            } else {
                result.compileMs = try timed { try backend.compile(model, to: compiled) }.ms
            }
            for units in config.computeUnits {
                // Core ML caches by path, so only a new path gives a cold load.
                let fresh = scratch.appendingPathComponent("\(UUID().uuidString).mlmodelc")
                try files.moveItem(at: compiled, to: fresh)
                compiled = fresh
                let run = await measure(testCase, result, expected, compiled: fresh, on: units)
                result.runs.append(run)
                describe(run)
            }
        } catch {
            for units in config.computeUnits.dropFirst(result.runs.count) {
                let run = Run(
                    computeUnits: units, status: .error, error: error.localizedDescription)
                result.runs.append(run)
                describe(run)
            }
        }
        return result
    }

    /// Fills in the inputs and the state, and returns each step's expected outputs.
    private func readTensors(of testCase: Case, into result: inout CaseResult) throws
        -> [[String: Tensor]]
    {
        func read(_ paths: [String: String]?) throws -> [String: Tensor] {
            try (paths ?? [:]).mapValues { try TensorFile.read(root.appendingPathComponent($0)) }
        }
        result.state = try read(testCase.state)
        result.inputs = try testCase.steps.map { try read($0.inputs) }
        var first = result.inputs[0]
        let edited = testCase.inputs.filter { first[$0.name]?.shape != $0.shape }
        if edited.isEmpty { return try testCase.steps.map { try read($0.expected) } }
        for spec in edited {
            let type = first[spec.name]?.type ?? .float32
            first[spec.name] = try Tensor(type, shape: spec.shape) { _ in 1 }
            let note = "'\(spec.name)' has no file of shape \(spec.shape), so it is all ones"
            result.notes.append(note + " and nothing is compared.")
        }
        result.notes.forEach(log)
        result.inputs = [first]
        return [[:]]
    }

    private func measure(
        _ testCase: Case, _ given: CaseResult, _ expected: [[String: Tensor]], compiled: URL,
        on units: ComputeUnits
    ) async -> Run {
        var run = Run(computeUnits: units, thermalBefore: backend.thermalState)
        let memory = MemoryWatch { backend.footprintBytes }
        do {
            func load() throws -> LoadedModel {
                try backend.load(compiled, for: testCase, on: units)
            }
            run.coldLoadMs = try autoreleasepool { try timed(load).ms }
            let (model, warmLoadMs) = try timed(load)
            run.warmLoadMs = warmLoadMs
            run.steps = try compare(model, given, expected)
            run.predictionsMs = try time(model, given)
            withExtendedLifetime(model) { memory.sample() }
            let comparisons = run.steps.flatMap(\.comparisons)
            if !comparisons.isEmpty {
                run.status = comparisons.allSatisfy(\.passed) ? .passed : .failed
            }
        } catch {
            (run.status, run.error) = (.error, error.localizedDescription)
        }
        (run.baselineMemoryBytes, run.peakMemoryBytes) = (memory.baseline, memory.peak)
        run.thermalAfter = backend.thermalState
        do {
            // Last, because planning compiles the model too, and would warm the cache.
            if run.coldLoadMs != nil {
                run.plan = try await backend.plan(compiled, for: testCase, on: units)
            }
        } catch {
            run.planError = error.localizedDescription
        }
        return run
    }

    private func compare(_ model: LoadedModel, _ given: CaseResult, _ expected: [[String: Tensor]])
        throws -> [StepResult]
    {
        try model.reset(to: given.state)
        return try zip(given.inputs, expected).map { inputs, wanted in
            try model.setInputs(inputs)
            try model.predict()
            var step = try model.outputs()
            let outputs = step.outputs
            step.comparisons = wanted.sorted { $0.key < $1.key }.map { name, tensor in
                Comparison(
                    output: name, actual: outputs[name], expected: tensor,
                    tolerance: given.tolerance)
            }
            return step
        }
    }

    private func time(_ model: LoadedModel, _ given: CaseResult) throws -> [Double] {
        try model.reset(to: given.state)
        try model.setInputs(given.inputs[0])
        let all = try (0..<config.warmup + config.iterations).map { _ in
            try autoreleasepool { try timed(model.predict).ms }
        }
        return Array(all.dropFirst(config.warmup))
    }

    private func describe(_ run: Run) {
        log("  \(run.computeUnits): \(run.status)")
        run.failures.forEach { log("    \($0)") }
        if let latency = Latency(run.predictionsMs) {
            let (median, rate) = (spell(latency.medianMs, digits: 4), 1000 / latency.medianMs)
            let tail = spell(latency.p90Ms, digits: 4)
            log("    \(median) ms (p90 \(tail)), \(spell(rate, digits: 5)) per second")
        }
        if let cold = run.coldLoadMs, let warm = run.warmLoadMs {
            log("    load \(spell(cold, digits: 5)) ms cold, \(spell(warm, digits: 5)) ms warm")
        }
        if let peak = run.peakMemoryBytes, let thermal = run.thermalAfter {
            log("    peak memory \(peak / 1_000_000) MB, thermal state \(thermal)")
        }
        if let placed = run.plan?.compactMap(\.device) {
            let onEngine = placed.filter { $0 == "ANE" }.count
            log("    \(onEngine) of \(placed.count) ops on the Neural Engine")
        }
        for step in run.steps where config.printOutput {
            for (name, tensor) in step.outputs.sorted(by: { $0.key < $1.key }) {
                let values = tensor.prefix(100).map { spell($0, digits: 6) }.joined(separator: " ")
                log("    \(name) \(tensor.shape): \(values)\(tensor.count > 100 ? " ..." : "")")
            }
            step.texts.forEach { log("    \($0.key): \($0.value)") }
        }
    }
}

#if !canImport(ObjectiveC)
    private func autoreleasepool<R>(invoking body: () throws -> R) rethrows -> R { try body() }
#endif
