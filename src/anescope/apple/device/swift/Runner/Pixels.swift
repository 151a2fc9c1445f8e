import CoreVideo
import Foundation

/// Pixel buffers to tensors of height x width x RGB, or height x width, and back.
enum Pixels {
    private struct Layout {
        let type: ElementType
        /// In elements: the size of a pixel, where its red lies, and the step to green and blue.
        var width = 1, red = 0, step = 0

        func strides(_ buffer: CVPixelBuffer) -> [Int] {
            let row = CVPixelBufferGetBytesPerRow(buffer) / type.size
            return width == 1 ? [row, 1] : [row, width, step]
        }

        func shape(_ buffer: CVPixelBuffer) -> [Int] {
            [CVPixelBufferGetHeight(buffer), CVPixelBufferGetWidth(buffer)]
                + (width == 1 ? [] : [3])
        }
    }

    private static let layouts: [OSType: Layout] = [
        kCVPixelFormatType_32BGRA: Layout(type: .uint8, width: 4, red: 2, step: -1),
        kCVPixelFormatType_32ARGB: Layout(type: .uint8, width: 4, red: 1, step: 1),
        kCVPixelFormatType_OneComponent8: Layout(type: .uint8),
        kCVPixelFormatType_OneComponent16Half: Layout(type: .float16),
    ]

    static func buffer(of tensor: Tensor, format: OSType) throws -> CVPixelBuffer {
        var made: CVPixelBuffer?
        if tensor.shape.count >= 2 {
            // Backed by an IOSurface, as a camera's frames are.
            let attributes = [kCVPixelBufferIOSurfacePropertiesKey: [String: Any]()] as CFDictionary
            CVPixelBufferCreate(nil, tensor.shape[1], tensor.shape[0], format, attributes, &made)
        }
        guard let buffer = made, let layout = layouts[format], layout.shape(buffer) == tensor.shape
        else {
            throw Failure(
                "A tensor of shape \(tensor.shape) does not make the model's kind of image.")
        }
        try withBase(of: buffer, []) { base in
            // Opaque, where there is an alpha channel.
            memset(base, 255, CVPixelBufferGetBytesPerRow(buffer) * tensor.shape[0])
            try tensor.write(
                to: base + layout.red, as: layout.type, strides: layout.strides(buffer))
        }
        return buffer
    }

    static func tensor(of buffer: CVPixelBuffer) throws -> Tensor {
        let format = CVPixelBufferGetPixelFormatType(buffer)
        guard let layout = layouts[format] else {
            throw Failure("The pixel format \(format) is unknown to this app.")
        }
        return try withBase(of: buffer, .readOnly) { base in
            Tensor(
                layout.type, shape: layout.shape(buffer), from: UnsafeRawPointer(base + layout.red),
                strides: layout.strides(buffer))
        }
    }

    private static func withBase<R>(
        of buffer: CVPixelBuffer, _ flags: CVPixelBufferLockFlags,
        _ body: (UnsafeMutableRawPointer) throws -> R
    ) throws -> R {
        CVPixelBufferLockBaseAddress(buffer, flags)
        defer { CVPixelBufferUnlockBaseAddress(buffer, flags) }
        guard let base = CVPixelBufferGetBaseAddress(buffer) else {
            throw Failure("A pixel buffer has no memory.")
        }
        return try body(base)
    }
}
