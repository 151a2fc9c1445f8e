import Dispatch
import Foundation

struct Latency {
    let medianMs: Double
    /// By nearest rank.
    let p90Ms: Double

    init?(_ samplesMs: [Double]) {
        let sorted = samplesMs.sorted()
        guard !sorted.isEmpty else { return nil }
        medianMs = (sorted[(sorted.count - 1) / 2] + sorted[sorted.count / 2]) / 2
        p90Ms = sorted[(9 * sorted.count - 1) / 10]
    }
}

func timed<R>(_ body: () throws -> R) rethrows -> (value: R, ms: Double) {
    let start = DispatchTime.now().uptimeNanoseconds
    let value = try body()
    return (value, Double(DispatchTime.now().uptimeNanoseconds - start) / 1e6)
}

/// The highest memory footprint seen while it lives. It samples, because the system's own peak
/// covers the whole life of the process, and so every model that ran before.
final class MemoryWatch {
    let baseline: Int?
    private var highest: Int?
    private let footprint: () -> Int?
    private let queue: DispatchQueue
    private let timer: DispatchSourceTimer

    init(footprint: @escaping () -> Int?) {
        let queue = DispatchQueue(label: "memory-watch")
        self.queue = queue
        self.footprint = footprint
        baseline = footprint()
        timer = DispatchSource.makeTimerSource(queue: queue)
        timer.schedule(deadline: .now(), repeating: .milliseconds(5))
        timer.setEventHandler { [weak self] in self?.record() }
        timer.resume()
    }

    deinit { timer.cancel() }

    func sample() { queue.sync { record() } }

    var peak: Int? { queue.sync { highest } }

    private func record() {
        if let bytes = footprint() { highest = max(highest ?? bytes, bytes) }
    }
}
