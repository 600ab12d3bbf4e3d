# Builds an emitted tree. Its Makefile sets TARGET, KERNELS and LIBRARIES, then includes this.
# On make's command line or in the environment you may set:
#   CXX, CXXFLAGS     the host compiler (g++ 12 or later), and more flags for it
#   NVCC, NVCCFLAGS   the CUDA compiler, and more flags for it
#   INGOT_MARCH       the oldest processor that the CPU target's kernels must run on
#   STRIP=            keeps the symbols
#   JOBS              how many compilers run at once

NVCC ?= nvcc
STRIP ?= -s
JOBS ?= $(shell nproc)
MAKEFLAGS += -j$(JOBS) --no-builtin-rules
.DELETE_ON_ERROR:
.PHONY: clean toolchain runtime-objects

sources := Makefile $(wildcard runtime/*.* runtime/*/*.* runtime/*/*/*.*)
host_sources := $(sort $(wildcard runtime/host/*.cpp runtime/host/program/*.cpp))
host_flags := -std=c++20 -O1 -I. -ffunction-sections
kernel_objects := $(patsubst %,objects/%.o,$(basename $(KERNELS)))
objects := objects/host.o objects/executor.o objects/model.o $(kernel_objects)
# With libstdc++ inside it, the program needs only glibc.
static := $(if $(filter /%,$(shell $(CXX) -print-file-name=libstdc++.a)),-static-libstdc++ -static-libgcc)

# The weights start on a page boundary, so that the program can map them.
model: objects/code weights.bin
	cp objects/code objects/model
	truncate -s %65536 objects/model
	cat weights.bin >> objects/model
	mv objects/model $@

# One translation unit reads the standard headers once.
objects/host.o: $(sources) | objects
	printf '#include "%s"\n' $(host_sources) | $(CXX) $(host_flags) $(CXXFLAGS) -x c++ -c - -o $@

objects/model.o: model.cpp $(sources) | objects
	$(CXX) $(host_flags) $(CXXFLAGS) -c $< -o $@

ifeq ($(TARGET),cpu)

INGOT_MARCH ?= $(if $(filter x86_64,$(shell uname -m)),x86-64-v3,native)
kernel_flags := -std=c++20 -O3 -I. -fno-math-errno -fno-trapping-math -fno-strict-aliasing -Wno-psabi

objects/kernels_%.o: kernels_%.cpp $(sources) | objects
	$(CXX) $(kernel_flags) $(CXXFLAGS) -march=$(INGOT_MARCH) -c $< -o $@

objects += objects/contract.o
objects/contract.o: $(sources) | objects
	$(CXX) $(kernel_flags) $(CXXFLAGS) -march=$(INGOT_MARCH) -c runtime/cpu/contract.cpp -o $@

objects/executor.o: $(sources) | objects
	$(CXX) $(host_flags) $(CXXFLAGS) -O2 '-DINGOT_MARCH="$(INGOT_MARCH)"' \
	  -include runtime/cpu/thread_pool.cpp -c runtime/cpu/executor.cpp -o $@

objects/code: $(kernel_objects) $(objects)
	$(CXX) $(CXXFLAGS) $(objects) -pthread $(static) -Wl,--gc-sections $(STRIP) -o $@

else

# wgmma needs sm_90a, which runs on no other GPU. Other targets also carry PTX, for later GPUs.
number := $(TARGET:sm_%=%)
ifeq ($(number),90)
gencode := -gencode=arch=compute_90a,code=sm_90a
else
gencode := '-gencode=arch=compute_$(number),code=[sm_$(number),compute_$(number)]'
endif
nvcc := $(NVCC) -ccbin $(lastword $(CXX))
kernel_flags := -std=c++20 -O3 -I. --expt-relaxed-constexpr -Xfatbin=-compress-all $(gencode)

objects/kernels_%.o: kernels_%.cu $(sources) | objects
	$(nvcc) $(kernel_flags) $(NVCCFLAGS) -c $< -o $@

objects/executor.o: $(sources) | objects
	$(nvcc) -std=c++20 -O1 -I. -c runtime/cuda/executor.cpp -o $@

objects/code: $(kernel_objects) $(objects)
	$(nvcc) --no-device-link -cudart=static $(objects) $(LIBRARIES) -Xlinker=--gc-sections \
	  $(addprefix -Xcompiler=,$(static) $(STRIP)) -o $@

endif

objects:
	mkdir -p $@

# What is the same for every model.
runtime-objects: $(filter-out objects/model.o $(kernel_objects),$(objects))

# Prints all that the runtime's objects depend on, apart from their sources.
toolchain:
	@echo '$(if $(nvcc),gpu,$(INGOT_MARCH))' $(CXX) $(CXXFLAGS)
	@$(CXX) --version
	@$(if $(nvcc),,$(CXX) -march=$(INGOT_MARCH) -dM -E -x c++ /dev/null)
	@$(if $(nvcc),$(NVCC) --version)

clean:
	rm -rf objects model
