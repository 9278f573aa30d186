from scripts import gpu_logarithms


def test_the_script_gives_the_committed_polynomials():
    assert gpu_logarithms.text() == gpu_logarithms.OUTPUT.read_text(encoding="utf-8")
