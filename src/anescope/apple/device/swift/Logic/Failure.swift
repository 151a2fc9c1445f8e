import Foundation

/// An error that is one sentence for the user.
struct Failure: LocalizedError, CustomStringConvertible {
    let description: String
    var errorDescription: String? { description }

    init(_ description: String) { self.description = description }
}
