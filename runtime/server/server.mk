# Builds the HTTP server into the program.

server_objects := objects/server_http.o objects/server_protocol.o objects/server_service.o
objects += $(server_objects)

# cpp-httplib is the slowest thing in the tree to compile, so it starts first.
objects/code: $(server_objects)

objects/server_%.o: runtime/server/%.cpp $(sources) | objects
	$(CXX) $(host_flags) -isystem third_party $(CXXFLAGS) -c $< -o $@
