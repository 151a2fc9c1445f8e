// Linux's XCTest has no attachments. These go to ATTACHMENTS, as if xcresulttool exported them.
import XCTest

final class XCTAttachment {
    enum Lifetime { case deleteOnSuccess, keepAlways }

    let data: Data
    var name: String?
    var lifetime = Lifetime.deleteOnSuccess

    init(data: Data, uniformTypeIdentifier: String) { self.data = data }
}

private var exported: [[String: String]] = []

extension XCTestCase {
    func add(_ attachment: XCTAttachment) {
        guard attachment.lifetime == .keepAlways else { return }
        let folder = URL(fileURLWithPath: ProcessInfo.processInfo.environment["ATTACHMENTS"]!)
        let file = "\(UUID().uuidString).json"
        exported.append([
            "exportedFileName": file, "suggestedHumanReadableName": "\(attachment.name!)_0_\(file)",
        ])
        let manifest: [[String: Any]] = [["testIdentifier": name, "attachments": exported]]
        try! attachment.data.write(to: folder.appendingPathComponent(file))
        try! JSONSerialization.data(withJSONObject: manifest)
            .write(to: folder.appendingPathComponent("manifest.json"))
    }
}
