import Foundation

/// What the system says of itself. Off Apple's systems, temperature and memory are unknown.
enum Sensors {
    static var hardware: Hardware {
        let process = ProcessInfo.processInfo
        var names = utsname()
        uname(&names)
        let machine = withUnsafeBytes(of: names.machine) { bytes in
            String(decoding: bytes.prefix(while: { $0 != 0 }), as: UTF8.self)
        }
        #if os(iOS)
            let version = process.operatingSystemVersion
            let system = "iOS \(version.majorVersion).\(version.minorVersion)"
        #else
            let system = "not iOS"
        #endif
        let simulated = process.environment["SIMULATOR_MODEL_IDENTIFIER"]
        return Hardware(
            identifier: simulated ?? machine, system: system, simulator: simulated != nil)
    }

    #if canImport(Darwin)
        static var thermalState: String? {
            switch ProcessInfo.processInfo.thermalState {
            case .nominal: return "nominal"
            case .fair: return "fair"
            case .serious: return "serious"
            case .critical: return "critical"
            @unknown default: return nil
            }
        }

        /// The figure by which iOS decides to end an app.
        static var footprintBytes: Int? {
            var info = task_vm_info_data_t()
            let words = MemoryLayout<task_vm_info_data_t>.size / MemoryLayout<integer_t>.size
            var count = mach_msg_type_number_t(words)
            let status = withUnsafeMutablePointer(to: &info) { pointer in
                pointer.withMemoryRebound(to: integer_t.self, capacity: words) {
                    task_info(mach_task_self_, task_flavor_t(TASK_VM_INFO), $0, &count)
                }
            }
            return status == KERN_SUCCESS ? Int(info.phys_footprint) : nil
        }
    #else
        static var thermalState: String? { nil }
        static var footprintBytes: Int? { nil }
    #endif
}
