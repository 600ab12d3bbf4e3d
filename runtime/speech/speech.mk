# Builds a speech model's reader, resampler and transcriber into the program.

objects += objects/speech.o
speech_sources := $(sort $(filter runtime/speech/%.cpp,$(FILES)))

objects/speech.o: $(sources) | objects
	$(call compile_together,$(speech_sources),-O2)
