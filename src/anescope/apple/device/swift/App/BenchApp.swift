import SwiftUI
import UIKit

@main
struct BenchApp: App {
    var body: some Scene {
        WindowGroup {
            LogView()
                // A locked screen would suspend the app, and the tests that it hosts.
                .onAppear { UIApplication.shared.isIdleTimerDisabled = true }
        }
    }
}

struct LogView: View {
    @StateObject private var session = Session()

    var body: some View {
        NavigationStack {
            ScrollViewReader { scroller in
                ScrollView {
                    LazyVStack(alignment: .leading, spacing: 2) {
                        ForEach(Array(session.lines.enumerated()), id: \.offset) { line in
                            Text(verbatim: line.element)
                        }
                    }
                    .font(.system(.caption, design: .monospaced))
                    .textSelection(.enabled)
                    .padding()
                }
                .onChange(of: session.lines.count) { count in scroller.scrollTo(count - 1) }
            }
            .navigationTitle("anescope")
            .navigationBarTitleDisplayMode(.inline)
            .toolbar {
                ToolbarItemGroup(placement: .navigationBarTrailing) {
                    if let file = session.resultsFile { ShareLink(item: file) }
                    Menu("Run") {
                        Button("Every case") { session.start(only: nil) }
                        ForEach(session.caseNames, id: \.self) { name in
                            Button(name) { session.start(only: name) }
                        }
                    }
                    .disabled(session.isRunning)
                }
            }
        }
        .onAppear {
            // While it hosts the tests, the app must leave the hardware to them.
            if NSClassFromString("XCTestCase") == nil { session.start(only: nil) }
        }
    }
}
