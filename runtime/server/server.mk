# Builds the HTTP server into the program.

server_objects := $(patsubst %,objects/server_%.o,http protocol service engine joining triton $(if $(TOKENIZER),openai))
route_sources := $(sort $(filter runtime/server/openai/%.cpp,$(FILES)))
objects += $(server_objects)

# cpp-httplib is the slowest thing in the tree to compile, so it starts first.
objects/code: $(server_objects)

objects/server_%.o: runtime/server/%.cpp $(sources) | objects
	$(CXX) $(host_flags) -isystem third_party $(CXXFLAGS) -c $< -o $@

objects/server_openai.o: $(sources) | objects
	$(call compile_together,$(route_sources),-isystem third_party)
