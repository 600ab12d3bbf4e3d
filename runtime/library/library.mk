# Builds library/libNAME.so, library/libNAME.a and library/NAME.h, where NAME is $(LIBRARY).
# The functions' names start with $(SYMBOL_PREFIX).

OBJCOPY ?= $(shell $(CXX) -print-prog-name=objcopy)
archiver := $(shell $(CXX) -print-prog-name=ar)
functions := describe offer ranges verify create destroy set_shapes run enqueue wait poll watch \
  confirm output_shape seed reset get_state set_state last_error
library_objects := $(filter-out objects/host.o objects/generation.o $(server_objects) $(text_objects),$(objects)) objects/api.o objects/weights.o

all: library/lib$(LIBRARY).so library/lib$(LIBRARY).a library/$(LIBRARY).h

api_headers := runtime/library/api.h
api_sources := $(addprefix runtime/,host/text.cpp host/plan.cpp host/find_plan.cpp host/runner.cpp library/descriptions.cpp)

# A decoder's library also generates.
ifneq ($(is_decoder),)
functions += generator_create generator_destroy counters submit take cancel release
api_headers += runtime/library/generation.h
api_sources += runtime/host/array.cpp $(sort $(filter runtime/host/generation/%.cpp,$(FILES))) runtime/library/generation.cpp
endif

library/$(LIBRARY).h: $(api_headers) | library
	sed -e 's/ingot_model/$(SYMBOL_PREFIX)/g' -e '/NOLINT/,+1d' -e '/include "runtime/,+1d' $^ > $@

objects/api.o: $(sources) | objects
	$(CXX) $(host_flags) $(shared_flags) $(CXXFLAGS) $(addprefix -include ,$(api_sources)) \
	  -c runtime/library/api.cpp -o $@

objects/weights.o: weights.bin | objects
	$(CXX) $(CXXFLAGS) -c runtime/library/weights.cpp -o $@

# One object whose only global symbols are the interface, so that two models can share a process.
objects/whole.o: $(library_objects)
	$(CXX) -r -nostdlib -Wl,--force-group-allocation $^ -o $@
	$(OBJCOPY) $(if $(STRIP),--strip-unneeded) $(foreach name,$(functions), \
	  --redefine-sym ingot_model_$(name)=$(SYMBOL_PREFIX)_$(name) -G $(SYMBOL_PREFIX)_$(name)) $@

library/lib$(LIBRARY).a: objects/whole.o | library
	$(archiver) rcsD $@ $<

library/lib$(LIBRARY).so: objects/whole.o | library
	$(call link,$< -shared -Xlinker -soname=$(@F) -Xlinker --exclude-libs=ALL)

library:
	mkdir -p $@
