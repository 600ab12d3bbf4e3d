/* Runs two models in one process, on several threads, and counts allocations during runs.
   Reads x, ids and tag, and then the y that each model must give, from standard input. */
#include <assert.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "allocations.h"
#include "first.h"
#include "second-v2.h"

enum { Threads = 4, Size = 64 };

static struct {
  float x[Size * Size];
  int64_t ids[Size], tag;
  float y[2][Size * Size];
} sample;

static pthread_barrier_t barrier;

static void* work(void* number) {
  const ingot_options options = {.threads = 1};
  first_context* first;
  second_v2_context* second;
  assert(first_create(&options, &first) == INGOT_OK);
  assert(second_v2_create(&options, &second) == INGOT_OK);
  const void* warming[] = {sample.x, sample.ids, &sample.tag};
  void* unwanted[3] = {NULL};
  assert(first_run(first, warming, unwanted) == INGOT_OK);
  assert(second_v2_run(second, warming, unwanted) == INGOT_OK);
  pthread_barrier_wait(&barrier);
  const int before = allocations;
  for (int run = 0; run < 50; ++run) {
    const int64_t tag = (intptr_t)number * 1000 + run;
    float y[Size * Size];
    int64_t next;
    const void* inputs[] = {sample.x, sample.ids, &tag};
    void* outputs[] = {y, &next, NULL};
    assert(first_run(first, inputs, outputs) == INGOT_OK);
    assert(memcmp(y, sample.y[0], sizeof(y)) == 0 && next == tag + 1);
    assert(second_v2_enqueue(second, inputs, outputs, NULL) == INGOT_OK);
    assert(second_v2_wait(second) == INGOT_OK);
    assert(memcmp(y, sample.y[1], sizeof(y)) == 0);
  }
  assert(before > 0 && allocations == before);
  pthread_barrier_wait(&barrier);
  first_destroy(first);
  second_v2_destroy(second);
  return NULL;
}

static bool refused(ingot_status status, const char* message) {
  return status == INGOT_BAD_INPUT && strstr(first_last_error(), message) != NULL;
}

static void make_mistakes(void) {
  first_context* context;
  const int64_t far[Size] = {Size};
  const void* good[] = {sample.x, sample.ids, &sample.tag};
  const void* missing[] = {sample.x, NULL, &sample.tag};
  const void* out_of_range[] = {sample.x, far, &sample.tag};
  void* outputs[3] = {NULL};
  assert(refused(first_create(NULL, NULL), "NULL"));
  assert(refused(first_create(&(ingot_options){.device = -1}, &context), "negative"));
  assert(refused(first_run(context, good, outputs), "context is NULL"));
  assert(first_create(NULL, &context) == INGOT_OK);
  assert(refused(first_run(context, missing, outputs), "'ids' is NULL"));
  assert(first_enqueue(context, out_of_range, outputs, NULL) == INGOT_OK);
  assert(first_enqueue(context, good, outputs, NULL) == INGOT_OK);
  assert(refused(first_wait(context), "'lookup'"));
  assert(first_run(context, good, outputs) == INGOT_OK);
  assert(second_v2_last_error()[0] == '\0');
  first_destroy(context);
  first_destroy(NULL);
}

static void confirm_runs(void) {
  first_context* context;
  uint32_t words[] = {7, 8};
  const void* places[] = {&words[0], &words[1]};
  const int64_t far[Size] = {Size};
  const void* good[] = {sample.x, sample.ids, &sample.tag};
  const void* out_of_range[] = {sample.x, far, &sample.tag};
  void* outputs[3] = {NULL};
  int changed = -1;
  assert(first_create(NULL, &context) == INGOT_OK);
  assert(refused(first_watch(context, NULL, words, 2), "NULL"));
  assert(refused(first_watch(context, (const void*[]){(char*)words + 1}, words, 1), "of 4"));
  assert(first_watch(context, places, words, 2) == INGOT_OK);
  assert(refused(first_watch(context, NULL, NULL, 0), "already"));
  assert(first_enqueue(context, good, outputs, NULL) == INGOT_OK);
  assert(first_confirm(context, &changed) == INGOT_OK && changed == 0);
  ++words[1];
  assert(first_enqueue(context, out_of_range, outputs, NULL) == INGOT_OK);
  assert(refused(first_confirm(context, &changed), "'lookup'") && changed == 1);
  assert(first_confirm(context, NULL) == INGOT_OK);
  first_destroy(context);
}

int main(void) {
  assert(fread(&sample, sizeof(sample), 1, stdin) == 1);
  assert(strcmp(first_describe()->hash, second_v2_describe()->hash) != 0);
  pthread_t threads[Threads];
  pthread_barrier_init(&barrier, NULL, Threads);
  for (intptr_t i = 0; i < Threads; ++i) pthread_create(&threads[i], NULL, work, (void*)i);
  for (int i = 0; i < Threads; ++i) pthread_join(threads[i], NULL);
  make_mistakes();
  confirm_runs();
  return 0;
}
