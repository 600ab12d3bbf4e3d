name: ingot
channels:
  - conda-forge
dependencies:
  # The compiler
  - gxx_linux-64=14
  - sysroot_linux-64=2.28  # The oldest glibc that a release runs on
  - cmake
  - ninja
  - make
  - ccache
  - libonnx=1.22
  - cli11
  - spdlog
  - xxhash
  - mimalloc>=3
  - nlohmann_json
  - cpp-httplib>=0.43
  - pcre2
  - libutf8proc
  # Tests and models
  - catch2
  - python=3.11
  - sympy  # onnxruntime.quantization imports it
  - jinja2
  - pytest
  - pytest-xdist
  - huggingface_hub
  - scikit-build-core
  - cuda-cuobjdump=13.0
  - gxx_impl_linux-aarch64=14
  - sysroot_linux-aarch64=2.28
  - qemu-execve-aarch64
  - nginx
  # Linters
  - clang-tools=22
  - clang-22  # For the built-in headers that clang-tidy needs
  - ruff
  - mypy
  # conda-forge has only older releases of the first two, and no build of the third for this Python.
  - pip
  - pip:
      - onnx==1.24.*
      - onnxruntime==1.32.*
      - tritonclient[http]
      - tokenizers
      - openai
      - huggingface_hub
