from scripts import gpu_constants


def test_the_script_gives_the_committed_constants():
    assert gpu_constants.text() == gpu_constants.OUTPUT.read_text(encoding="utf-8")
