# UNTESTED: Homebrew has never run this formula; only its Ruby syntax was checked.
# It builds a local clone. docs/install.md says how to put it in a tap and fill in the path.
class Anescope < Formula
  desc "Find out why a Core ML model is wrong or slow on Apple's Neural Engine"
  license "MIT"
  head "file://CLONE", using: :git, branch: "main"

  # The newest Python for which coremltools has a wheel, without which it cannot reach Core ML.
  depends_on "python@3.13"

  # Keeps Homebrew from rewriting the @rpath names of the libraries inside the wheels.
  preserve_rpath

  def install
    # Not virtualenv_install_with_resources: that builds each dependency from source, and
    # coremltools' source archive lacks its native libraries.
    system Formula["python@3.13"].opt_bin/"python3.13", "-m", "venv", libexec
    system libexec/"bin/python", "-m", "pip", "install", buildpath
    bin.install_symlink libexec/"bin/anescope"
    pkgshare.install "examples"
  end

  test do
    system libexec/"bin/python", pkgshare/"examples/tiny_encoder.py", testpath
    assert_match "overflow", shell_output("#{bin}/anescope check Encoder.mlpackage -i inputs.npz", 1)
  end
end
