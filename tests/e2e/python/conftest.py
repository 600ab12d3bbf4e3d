import pytest


@pytest.fixture(scope="session", autouse=True)
def package_environment(compiler, tmp_path_factory):
    """The package uses the compiler under test, and starts with no models in its cache."""
    root = tmp_path_factory.mktemp("models")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INGOT", str(compiler.path))
        patch.setattr("ingot.cache.root", lambda: root)
        yield


@pytest.fixture
def builds(monkeypatch):
    """The options of each compilation that succeeds."""
    from ingot import building

    done, run_compiler = [], building.run_compiler

    def spy(arguments, *others):
        output = run_compiler(arguments, *others)
        if arguments[0] == "compile":
            done.append(arguments)
        return output

    monkeypatch.setattr(building, "run_compiler", spy)
    return done
