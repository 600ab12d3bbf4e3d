/* Classifies a digit, read from standard input as raw float32 values.
 *
 *   ingot compile models/demo/model.onnx -o digits --lib
 *   cc examples/c/classify.c -I. -L. -ldigits -Wl,-rpath,'$ORIGIN' -o classify
 *   tail -c 256 models/demo/sample/input_0.npy | ./classify
 */
#include <stdio.h>
#include <stdlib.h>

#include "digits.h"

int main(void) {
  const ingot_description* model = digits_describe();
  void* image = malloc(model->inputs[0].bytes);
  float* scores = malloc(model->outputs[0].bytes);
  if (fread(image, 1, model->inputs[0].bytes, stdin) != model->inputs[0].bytes) {
    fprintf(stderr, "expected %zu bytes for '%s'\n", model->inputs[0].bytes, model->inputs[0].name);
    return 2;
  }

  digits_context* context = NULL;
  const void* inputs[] = {image};
  void* outputs[] = {scores};
  ingot_status status = digits_create(NULL, &context);
  if (status == INGOT_OK) status = digits_run(context, inputs, outputs);
  if (status == INGOT_OK) {
    size_t best = 0;
    for (size_t i = 1; i < model->outputs[0].bytes / sizeof(float); ++i) {
      if (scores[i] > scores[best]) best = i;
    }
    printf("the digit is %zu\n", best);
  } else {
    fprintf(stderr, "%s\n", digits_last_error());
  }

  digits_destroy(context);
  free(image);
  free(scores);
  return (int)status;
}
