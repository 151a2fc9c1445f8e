import Combine
import Foundation

/// Runs the cases away from the main thread, and keeps the log that the screen shows.
@MainActor
final class Session: ObservableObject {
    @Published private(set) var lines: [String] = []
    @Published private(set) var caseNames: [String] = []
    @Published private(set) var isRunning = false
    @Published private(set) var resultsFile: URL?

    func start(only name: String?) {
        guard !isRunning else { return }
        lines = []
        resultsFile = nil
        isRunning = true
        Task(priority: .userInitiated) {
            do {
                try await run(only: name)
            } catch {
                lines.append(error.localizedDescription)
            }
            isRunning = false
        }
    }

    private func run(only name: String?) async throws {
        let backend = CoreMLBackend()
        let benchmark = try Benchmark(root: Bundle.main.bundleURL, backend: backend, log: show)
        caseNames = benchmark.config.cases.map(\.name)
        var results = Results(hardware: backend.hardware)
        for testCase in benchmark.config.cases where name == nil || testCase.name == name {
            let result = await benchmark.run(testCase)
            results.cases.append(result)
        }
        let file = FileManager.default.temporaryDirectory.appendingPathComponent(
            "device-results.json")
        try results.json().write(to: file, options: .atomic)
        resultsFile = file
        show("\nDone. Share the results, and read them with `anescope device results`.")
    }

    private nonisolated func show(_ line: String) {
        print(line)
        DispatchQueue.main.async { self.lines.append(line) }
    }
}
