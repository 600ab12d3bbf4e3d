# Builds the tokenizer into the program.

text_objects := objects/text.o objects/chat.o objects/tokenizer.o
objects += $(text_objects)
chat_sources := $(sort $(filter runtime/text/chat/%.cpp,$(FILES)))
text_sources := $(sort $(filter-out %/embedded.cpp $(chat_sources),$(filter runtime/text/%.cpp,$(FILES))))

objects/text.o: $(sources) | objects
	$(call compile_together,$(text_sources),-O2)

objects/chat.o: $(sources) | objects
	$(call compile_together,$(chat_sources))

objects/tokenizer.o: tokenizer.bin | objects
	$(CXX) $(CXXFLAGS) -c runtime/text/program/embedded.cpp -o $@
