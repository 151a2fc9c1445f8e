import Foundation

/// One output against what was expected, by the measure that `anescope check` uses.
struct Comparison: Encodable {
    struct Element: Encodable, Equatable {
        let index: [Int]
        let actual: Double
        let expected: Double
    }

    let output: String
    private(set) var passed = false
    private(set) var message = ""
    private(set) var relativeError: Double?
    private(set) var worst: Element?

    init(output: String, actual: Tensor?, expected: Tensor, tolerance: Double) {
        self.output = output
        guard let actual else {
            message = "Core ML gave no output '\(output)'."
            return
        }
        // Core ML has no scalars, and gives legacy networks' outputs leading axes of length one.
        guard actual.shape.drop(while: { $0 == 1 }) == expected.shape.drop(while: { $0 == 1 })
        else {
            message = "'\(output)' has shape \(actual.shape); expected \(expected.shape)."
            return
        }
        let (error, element) = Comparison.measure(actual, expected)
        (relativeError, worst, passed) = (error, element, error <= tolerance)
        let amount = error.isFinite ? "off by \(spell(100 * error))%" : "not finite where expected"
        message = "'\(output)' is \(amount) (tolerance \(spell(100 * tolerance))%)"
        if let element {
            message +=
                "; its worst element, \(element.index), is \(spell(element.actual, digits: 6))"
            message += " and should be \(spell(element.expected, digits: 6))"
        }
        message += "."
    }

    /// Relative L2 error. An infinity or a NaN counts only where the other side differs.
    private static func measure(_ actual: Tensor, _ expected: Tensor) -> (Double, Element?) {
        var (squaredError, squaredNorm, largest) = (0.0, 0.0, 0.0)
        var worst: (position: Int, have: Double, want: Double)?
        actual.reading { actualAt in
            expected.reading { expectedAt in
                for position in 0..<expected.count {
                    let (have, want) = (actualAt(position), expectedAt(position))
                    if want.isFinite { squaredNorm += want * want }
                    if have == want || (have.isNaN && want.isNaN) { continue }
                    let distance = have.isFinite && want.isFinite ? abs(have - want) : .infinity
                    squaredError += distance * distance
                    if distance > largest { (largest, worst) = (distance, (position, have, want)) }
                }
            }
        }
        let element = worst.map {
            Element(index: expected.index(of: $0.position), actual: $0.have, expected: $0.want)
        }
        return ((squaredError / (squaredNorm > 0 ? squaredNorm : 1)).squareRoot(), element)
    }
}

func spell(_ value: Double, digits: Int = 3) -> String {
    String(format: "%.\(digits)g", value)
}
