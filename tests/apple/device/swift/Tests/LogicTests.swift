import CoreVideo
import XCTest

private func tensor(_ values: [Double], _ shape: [Int]? = nil, _ type: ElementType = .float32)
    -> Tensor
{
    try! Tensor(type, shape: shape ?? [values.count]) { values[$0] }
}

private func compare(_ actual: Tensor?, _ expected: Tensor) -> Comparison {
    Comparison(output: "y", actual: actual, expected: expected, tolerance: 0.02)
}

private func npy(_ header: String, _ payload: [UInt8]) -> Data {
    Data(
        [0x93] + Array("NUMPY".utf8) + [1, 0, UInt8(header.utf8.count), 0] + Array(header.utf8)
            + payload)
}

private func config(_ settings: String, type: String = "float16", prefix: String = "") throws
    -> Config
{
    let json = """
        \(prefix){\(settings) "cases": [{"name": "m", "model": "m", "steps": [{"inputs": {"a_b": "f"}}],
        "inputs": [{"name": "a_b", "shape": [1], "type": "\(type)"}]}]}
        """
    return try Config(json: Data(json.utf8))
}

final class LogicTests: XCTestCase {
    private func assertFails<T>(
        _ body: @autoclosure () throws -> T, saying words: String, line: UInt = #line
    ) {
        XCTAssertThrowsError(try body(), line: line) {
            XCTAssert($0.localizedDescription.contains(words), $0.localizedDescription, line: line)
        }
    }

    func testTheErrorIsRelativeL2AndTheWorstElementIsNamed() {
        let result = compare(tensor([3, 0, 1, 4], [2, 2]), tensor([3, 0, 0, 4], [2, 2]))
        XCTAssertEqual(result.relativeError!, 0.2, accuracy: 1e-12)
        XCTAssertFalse(result.passed)
        XCTAssertEqual(
            result.message,
            "'y' is off by 20% (tolerance 2%); its worst element, [1, 0], is 1 and should be 0.")
    }

    func testNonFiniteValuesCountOnlyWhereTheyDiffer() {
        XCTAssert(compare(tensor([-.infinity, .nan, 1.01]), tensor([-.infinity, .nan, 1])).passed)
        let result = compare(tensor([500, .nan]), tensor([1, 1]))
        XCTAssertEqual(result.relativeError, .infinity)
        XCTAssertEqual(result.worst?.index, [1])
    }

    func testShapesMayDifferOnlyByLeadingOnes() {
        XCTAssert(compare(tensor([1, 2], [1, 1, 2]), tensor([1, 2])).passed)
        XCTAssertEqual(
            compare(tensor([1, 2], [2, 1]), tensor([1, 2])).message,
            "'y' has shape [2, 1]; expected [2].")
        XCTAssertFalse(compare(nil, tensor([1])).passed)
    }

    func testPaddedRowsAreSkipped() {
        let padded: [Float16] = [1, 2, .nan, .nan, 3, 4, .nan, .nan]
        let packed = padded.withUnsafeBytes {
            Tensor(.float16, shape: [2, 2], from: $0.baseAddress!, strides: [4, 1])
        }
        XCTAssertEqual(packed.prefix(9), [1, 2, 3, 4])
    }

    func testAnIntegerTypeRefusesAFraction() {
        assertFails(try Tensor(.int32, shape: [1]) { _ in 0.5 }, saying: "0.5 does not fit int32")
    }

    func testTensorFiles() throws {
        let header = "{'descr': '<f2', 'fortran_order': False, 'shape': (2,), }\n"
        let read = try TensorFile.parse(npy(header, [0, 0x3C, 0, 0xC0]), name: "t")
        XCTAssertEqual(read, tensor([1, -2], [2], .float16))
        assertFails(try TensorFile.parse(npy(header, [0, 0x3C]), name: "t"), saying: "truncated")
        let fortran = header.replacingOccurrences(of: "False", with: "True")
        assertFails(try TensorFile.parse(npy(fortran, [0, 0, 0, 0]), name: "t"), saying: "C order")
        assertFails(
            try TensorFile.parse(Data("version https://git".utf8), name: "t"), saying: "not an .npy"
        )
    }

    func testEveryPixelFormatSurvivesARoundTrip() throws {
        let colour = tensor((0..<18).map(Double.init), [2, 3, 3], .uint8)
        let images = [
            (kCVPixelFormatType_32BGRA, colour), (kCVPixelFormatType_32ARGB, colour),
            (kCVPixelFormatType_OneComponent8, tensor([1, 2, 3, 4], [2, 2], .uint8)),
            (kCVPixelFormatType_OneComponent16Half, tensor([0.5, 2, 3, -4], [2, 2], .float16)),
        ]
        for (format, image) in images {
            XCTAssertEqual(try Pixels.tensor(of: Pixels.buffer(of: image, format: format)), image)
        }
        assertFails(
            try Pixels.buffer(of: colour, format: kCVPixelFormatType_OneComponent8),
            saying: "[2, 3, 3]")
    }

    func testLatency() {
        let latency = Latency((1...10).reversed().map(Double.init))
        XCTAssertEqual(latency?.medianMs, 5.5)
        XCTAssertEqual(latency?.p90Ms, 9)
        XCTAssertNil(Latency([]))
    }

    func testThePeakOfMemoryOutlastsItsFall() {
        let lock = NSLock()
        var bytes = 100
        let watch = MemoryWatch { lock.withLock { bytes } }
        for next in [900, 200] {
            lock.withLock { bytes = next }
            watch.sample()
        }
        XCTAssertEqual([watch.baseline, watch.peak], [100, 900])
    }

    func testTheKeysOfPyTorchsTestApp() throws {
        let keys =
            #""input_dims": "1,3,4,5", "input_type": "float", "iter": 7, "iterations": 9, "print_output": true,"#
        let read = try config(keys, prefix: "\u{FEFF}")
        XCTAssertEqual(
            read.cases[0].inputs, [InputSpec(name: "a_b", shape: [1, 3, 4, 5], type: .float32)])
        XCTAssertEqual(read.cases[0].steps[0].inputs, ["a_b": "f"])
        XCTAssertEqual(read.iterations, 7)
        XCTAssert(read.printOutput)
        XCTAssertEqual(
            try config(keys, type: "image").cases[0].inputs,
            [InputSpec(name: "a_b", shape: [4, 5, 3], type: .image)])
    }

    func testABadConfigIsOneSentence() {
        assertFails(try config(#""warmup": "ten","#), saying: "warmup is wrong")
        assertFails(try config(#""iterations": 0,"#), saying: "iterations 1 or more")
        assertFails(try config(#""input_dims": "1;2","#), saying: "each of the 1 inputs")
        assertFails(try config(#""input_dims": "1,x","#), saying: "sizes above 0")
        assertFails(try config(#""format_version": 2,"#), saying: "newer")
        assertFails(try Config(json: Data("{}".utf8)), saying: "cases is missing")
    }
}
