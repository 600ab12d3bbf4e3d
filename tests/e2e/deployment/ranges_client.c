/* Reads the encoder's ranges, runs it at every size in them, and counts allocations meanwhile. */
#include <assert.h>
#include <string.h>

#include "allocations.h"
#include "model.h"

enum { Batch = 9, Sequence = 24, Width = 16 };

static ingot_status run_at(model_context* context, int64_t batch, int64_t sequence) {
  static int64_t ids[Batch * Sequence];
  static float extra[2 * Batch * Width], gain, turned[Sequence * Batch * Width];
  const int64_t sizes[][3] = {{batch, sequence}, {2, batch, Width}, {1}};
  const ingot_shape shapes[] = {{2, sizes[0]}, {3, sizes[1]}, {1, sizes[2]}};
  const ingot_description* chosen;
  const ingot_status status = model_set_shapes(context, shapes, &chosen);
  if (status != INGOT_OK) return status;
  assert(chosen->outputs[1].bytes == sequence * batch * Width * sizeof(float));
  const void* inputs[] = {ids, extra, &gain};
  void* outputs[] = {NULL, turned, NULL, NULL};
  return model_run(context, inputs, outputs);
}

int main(void) {
  const ingot_ranges* offer = model_ranges();
  const ingot_range *batch = offer->ranges, *sequence = batch + 1;
  assert(offer->count == 2 && strcmp(sequence->name, "sequence") == 0);
  assert(batch->high == Batch && sequence->listed_count == 1 && sequence->listed[0] == 5);
  assert(memcmp(offer->input_axes[0], (int[]){0, 1}, 2 * sizeof(int)) == 0);
  assert(memcmp(offer->input_axes[1], (int[]){-1, 0, -1}, 3 * sizeof(int)) == 0);

  model_context* context;
  assert(model_create(&(ingot_options){.threads = 1}, &context) == INGOT_OK);
  assert(run_at(context, Batch, Sequence) == INGOT_OK); /* The thread gets its workspace. */
  const int before = allocations;
  for (int64_t rows = batch->low; rows <= batch->high; rows += batch->step) {
    for (int64_t length = sequence->low; length <= sequence->high; length += sequence->step) {
      assert(run_at(context, rows, length) == INGOT_OK);
    }
  }
  /* A GPU's driver allocates as it likes. */
  assert(before > 0 && (allocations == before || strcmp(model_describe()->target, "cpu") != 0));
  assert(run_at(context, 1, Sequence + 1) == INGOT_BAD_INPUT);
  assert(strstr(model_last_error(), "sequence=1..24") != NULL);
  model_destroy(context);
  return 0;
}
