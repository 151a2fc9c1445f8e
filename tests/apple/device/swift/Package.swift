// swift-tools-version:5.9
// scripts/swift_test.py copies a generated project's sources into this package.
import PackageDescription

let package = Package(
    name: "DeviceSources",
    targets: [
        .target(name: "CoreVideo", path: "CoreVideo"),
        .target(name: "CoreML", dependencies: ["CoreVideo"], path: "CoreML"),
        .testTarget(name: "DeviceTests", dependencies: ["CoreML", "CoreVideo"], path: "Tests"),
    ]
)
