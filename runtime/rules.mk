# Builds an emitted tree. Its Makefile sets TARGET, KERNELS, LIBRARIES and FILES, then includes this.
# For --server it sets SERVER too, for --tokenizer TOKENIZER, and for --lib, LIBRARY and
# SYMBOL_PREFIX. A speech model sets SPEECH. Tests set GUARDED.
# On make's command line or in the environment you may set:
#   CXX, CXXFLAGS     the host compiler (g++ 12 or later), and more flags for it
#   NVCC, NVCCFLAGS   the CUDA compiler, and more flags for it
#   INGOT_MARCH       the oldest processor that the CPU target's kernels must run on
#   CUDA_LIBRARIES    for a cross build, the folder of that processor's libcudart_static.a
#   STRIP=            keeps the symbols
#   JOBS              how many compilers run at once

# A tree for another processor sets HOST. On such a machine, it builds as any other does.
this_machine := $(shell uname -m)
processor := $(if $(filter file,$(origin HOST)),$(HOST),$(this_machine))
ifneq ($(processor),$(this_machine))
ifeq ($(filter $(processor)-%,$(shell $(CXX) -dumpmachine)),)
CXX := $(processor)-linux-gnu-g++
endif
endif

NVCC ?= nvcc
STRIP ?= -s
JOBS ?= $(shell nproc)
MAKEFLAGS += -j$(JOBS) --no-builtin-rules
.DELETE_ON_ERROR:
.PHONY: all clean toolchain runtime-objects

sources := Makefile $(wildcard runtime/*.* runtime/*/*.* runtime/*/*/*.*)
is_decoder := $(filter kernels_sampling.%,$(KERNELS))
generation_sources := $(patsubst %,runtime/host/generation/%.cpp,batcher caches picker scheduler) \
  $(patsubst %,runtime/host/program/%.cpp,clients generate)
host_sources := $(filter-out $(generation_sources),$(sort $(filter runtime/host/%.cpp,$(FILES))))
# g++ 12.2 can rewrite a loop's addresses as offsets from zero, take those for null pointers, and
# then drop the calls of the whole function.
safe_flags := -fno-delete-null-pointer-checks
host_flags := -std=c++20 -O1 -I. -ffunction-sections $(safe_flags)
kernel_objects := $(patsubst %,objects/%.o,$(basename $(KERNELS)))
objects := objects/host.o objects/executor.o objects/model.o $(kernel_objects)
# With libstdc++ inside it, the program needs only glibc.
static := $(if $(filter /%,$(shell $(CXX) -print-file-name=libstdc++.a)),-static-libstdc++ -static-libgcc)

# A library's objects must go anywhere in memory, and have no symbol that cannot be hidden.
shared_flags := $(if $(LIBRARY),-fPIC -fno-gnu-unique -fno-semantic-interposition)

all: model

# This takes as long to compile as all the rest of the host's code.
objects += $(if $(is_decoder)$(TOKENIZER),objects/generation.o)

ifdef SERVER
include runtime/server/server.mk
endif

ifdef TOKENIZER
include runtime/text/text.mk
endif

ifdef SPEECH
include runtime/speech/speech.mk
endif

# The weights start on a page boundary, so that the program can map them.
model: objects/code weights.bin
	cp objects/code objects/model
	truncate -s %65536 objects/model
	cat weights.bin >> objects/model
	mv objects/model $@

# Takes sources and more flags. One translation unit reads the standard headers once.
compile_together = printf '\#include "%s"\n' $(1) | $(CXX) $(host_flags) $(2) $(CXXFLAGS) -x c++ -c - -o $@

objects/host.o: $(sources) | objects
	$(call compile_together,$(host_sources))

objects/generation.o: $(sources) | objects
	$(call compile_together,$(generation_sources))

objects/model.o: model.cpp $(sources) | objects
	$(CXX) $(host_flags) $(shared_flags) $(CXXFLAGS) -c $< -o $@

ifeq ($(TARGET),cpu)

INGOT_MARCH ?= $(if $(filter x86_64,$(processor)),x86-64-v3,armv8-a)
kernel_flags := -std=c++20 -O3 -I. -fno-math-errno -fno-trapping-math -fno-strict-aliasing -Wno-psabi
kernel_flags += $(safe_flags) $(shared_flags)

objects/kernels_%.o: kernels_%.cpp $(sources) | objects
	$(CXX) $(kernel_flags) $(CXXFLAGS) -march=$(INGOT_MARCH) -c $< -o $@

objects += $(patsubst %,objects/cpu_%.o,avx512 avx2 kernels contract attention)
# Scheduling before registers are allocated, as g++ does for Arm, would spill the sums.
objects/cpu_%.o: $(sources) | objects
	$(CXX) $(kernel_flags) -fno-schedule-insns $(CXXFLAGS) -march=$(INGOT_MARCH) -c runtime/cpu/$*.cpp -o $@

objects/executor.o: $(sources) | objects
	$(CXX) $(host_flags) $(shared_flags) $(CXXFLAGS) -O2 '-DINGOT_MARCH="$(INGOT_MARCH)"' \
	  -include runtime/cpu/thread_pool.cpp -c runtime/cpu/executor.cpp -o $@

link = $(CXX) $(CXXFLAGS) $(1) -pthread $(static) -Wl,--gc-sections $(STRIP) -o $@

else

# wgmma needs sm_90a, which runs on no other GPU. Other targets also carry PTX, for later GPUs.
number := $(TARGET:sm_%=%)
ifeq ($(number),90)
gencode := -gencode=arch=compute_90a,code=sm_90a
else
gencode := '-gencode=arch=compute_$(number),code=[sm_$(number),compute_$(number)]'
endif
nvcc := $(NVCC) -ccbin $(lastword $(CXX)) $(addprefix -Xcompiler=,$(safe_flags) $(shared_flags))
# Without NVIDIA's cross packages nvcc finds no headers, though they are the same for any processor.
cross_runtime := $(and $(filter-out $(this_machine),$(processor)),$(CUDA_LIBRARIES))
toolkit := "$$(dirname "$$(command -v $(NVCC))")"/..
ifneq ($(cross_runtime),)
nvcc += -I$(toolkit)/include -I$(toolkit)/targets/$(subst aarch64,sbsa,$(this_machine))-linux/include
endif
kernel_flags := -std=c++20 -O3 -I. --expt-relaxed-constexpr -Xfatbin=-compress-all $(gencode)

objects/kernels_%.o: kernels_%.cu $(sources) | objects
	$(nvcc) $(kernel_flags) $(NVCCFLAGS) -c $< -o $@

objects/executor.o: $(sources) | objects
	$(nvcc) -std=c++20 -O1 -I. -c runtime/cuda/executor.cpp -o $@

ifeq ($(cross_runtime),)
link = $(nvcc) --no-device-link -cudart=static $(1) $(LIBRARIES) -Xlinker=--gc-sections \
  $(addprefix -Xcompiler=,$(static) $(STRIP)) -o $@
else
link = $(CXX) $(1) -L"$$CUDA_LIBRARIES" -L"$$CUDA_LIBRARIES/stubs" $(LIBRARIES) -lcudart_static \
  -ldl -lrt -pthread $(static) -Wl,--gc-sections $(STRIP) -o $@
endif

endif

ifdef GUARDED
include runtime/guard/guard.mk
endif

objects/code: $(kernel_objects) $(objects)
	$(call link,$(objects))

ifdef LIBRARY
include runtime/library/library.mk
endif

objects:
	mkdir -p $@

# What is the same for every model.
runtime-objects: $(filter-out objects/model.o $(kernel_objects),$(objects))

# Prints all that an object depends on, apart from its sources and its command.
toolchain:
	@echo "$$CPATH $$CPLUS_INCLUDE_PATH $$NVCC_PREPEND_FLAGS $$NVCC_APPEND_FLAGS"
	@$(CXX) --version
	@$(if $(nvcc),,$(CXX) -march=$(INGOT_MARCH) -dM -E -x c++ /dev/null)
	@$(if $(nvcc),$(NVCC) --version)

clean:
	rm -rf objects model $(if $(LIBRARY),library)
