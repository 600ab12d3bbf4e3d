# Gives each buffer pages of its own, for tests.

objects += objects/guards.o

objects/guards.o: $(sources) | objects
ifeq ($(TARGET),cpu)
	$(CXX) $(host_flags) $(shared_flags) $(CXXFLAGS) -include runtime/guard/cpu_pages.cpp \
	  -c runtime/guard/guards.cpp -o $@
else
	$(nvcc) -std=c++20 -O1 -I. -include runtime/guard/cuda_pages.cpp \
	  -c runtime/guard/guards.cpp -o $@
endif
