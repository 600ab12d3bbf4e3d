/* The C interface of a model that was compiled by Ingot. No function throws or exits. */
#ifndef INGOT_HEADER_ingot_model
#define INGOT_HEADER_ingot_model

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using): this is C. */

/* These types are the same for every model, so that several headers can be included together. */
#ifndef INGOT_TYPES
#define INGOT_TYPES

typedef enum ingot_status {
  INGOT_OK = 0,
  INGOT_BAD_INPUT = 2,     /* An argument, or an index in an input, is wrong. */
  INGOT_MACHINE_LACKS = 3, /* A driver, the right GPU or memory is missing, or the GPU failed. */
  INGOT_QUEUE_FULL = 4     /* Only from submit. */
} ingot_status;

/* A dense, row-major tensor. */
typedef struct ingot_tensor {
  const char* name;
  const char* dtype; /* As numpy names it: "float32", "int64", "bool", ..., or "bfloat16". */
  size_t rank;
  const int64_t* shape;
  size_t bytes;
} ingot_tensor;

typedef struct ingot_description {
  const char* name;
  const char* hash;
  const char* target; /* "cpu", "sm_90", ... */
  const char* precision;
  size_t input_count; /* Inputs that were frozen while compiling are left out, as is state. */
  const ingot_tensor* inputs;
  size_t output_count;
  const ingot_tensor* outputs;
  size_t weight_bytes; /* Once for each device. */
  size_t arena_bytes;  /* Once for each context. */
} ingot_description;

/* Zeros give the defaults. */
typedef struct ingot_options {
  int device;  /* GPU targets: the CUDA device's number. */
  int threads; /* The CPU target: 0 means INGOT_THREADS, or else every core. */
} ingot_options;

#endif

#ifndef INGOT_SHAPE_TYPES
#define INGOT_SHAPE_TYPES

typedef struct ingot_shape {
  size_t rank;
  const int64_t* sizes;
} ingot_shape;

/* The shapes that a model takes, and the state that it keeps. */
typedef struct ingot_offer {
  size_t variant_count;
  const ingot_description* variants;
  const char* any_size;     /* The dimension that takes any size (in its range, if any), or NULL. */
  const int* any_size_axes; /* For each input: its axis along that dimension, or -1. */
  size_t state_count;
  const ingot_tensor* states; /* Named after their inputs. */
} ingot_offer;

#endif

#ifndef INGOT_RANGE_TYPES
#define INGOT_RANGE_TYPES

/* A dimension that takes the sizes low, low + step, ... high, and the listed ones. */
typedef struct ingot_range {
  const char* name;
  int64_t low, high, step;
  size_t listed_count;
  const int64_t* listed;
} ingot_range;

typedef struct ingot_ranges {
  size_t count;
  const ingot_range* ranges;
  /* For each input and each of its axes: the position in `ranges` of its dimension, or -1. */
  const int* const* input_axes;
} ingot_ranges;

#endif

/* The memory for one run at a time. Contexts on one device share the weights. Any thread may use
   a context, but only one at a time. */
typedef struct ingot_model_context ingot_model_context;

/* NOLINTEND(modernize-use-using) */

/* These need no GPU. Their results are never freed, and are NULL only if memory ran out. The
   description is the first variant's. */
const ingot_description* ingot_model_describe(void);
const ingot_offer* ingot_model_offer(void);
const ingot_ranges* ingot_model_ranges(void);

/* Reads all the weights, and gives INGOT_BAD_INPUT unless they match their hash. Needs no GPU. */
ingot_status ingot_model_verify(void);

/* `options` may be NULL. On failure, *context becomes NULL. */
ingot_status ingot_model_create(const ingot_options* options, ingot_model_context** context);

/* Waits for work in flight. NULL is allowed. */
void ingot_model_destroy(ingot_model_context* context);

/* Chooses the shapes of later runs, which are the first variant's until then. Takes one for each
   input. Unless `chosen` is NULL, *chosen then describes those runs, with the room that each
   output needs; it belongs to the context, and the next call rewrites it. */
ingot_status ingot_model_set_shapes(ingot_model_context* context, const ingot_shape* inputs,
                                    const ingot_description** chosen);

/* Runs once and waits. Takes a pointer for each input and each output, in the
   description's order; a NULL output is skipped. On a GPU target, each may point to host or device
   memory, and the run follows earlier work on CUDA's default stream. */
ingot_status ingot_model_run(ingot_model_context* context, const void* const* inputs,
                             void* const* outputs);

/* Like run, but queues the work on `stream`, a cudaStream_t. The tensors must stay in place until
   it is done. The CPU target ignores `stream`, and does the work at once. */
ingot_status ingot_model_enqueue(ingot_model_context* context, const void* const* inputs,
                                 void* const* outputs, void* stream);

/* Waits for all that was queued, and reports an index that was out of range in any of it. */
ingot_status ingot_model_wait(ingot_model_context* context);

/* Reports the same of the runs that have ended, and waits only if there is something to report. */
ingot_status ingot_model_poll(ingot_model_context* context);

/* For a caller that must know that a run is sound before it uses the outputs, and cannot afford to
   wait for its end. Call watch once, and confirm after each enqueue.

   With its inputs, each later run reads the `count` 32-bit words at `places`, which are aligned and
   in the target's memory, and compares them with `values`. So a caller learns that what the model
   was compiled from has changed. Both arrays are on the host, and are copied. `count` may be 0. */
ingot_status ingot_model_watch(ingot_model_context* context, const void* const* places,
                               const uint32_t* values, size_t count);

/* Reports what wait would, but after watch it waits only until the last run has passed its last
   check of an index. Even then it sets *changed, unless that is NULL: to 1 if any run so far has
   found a watched word with another value, or else to 0. */
ingot_status ingot_model_confirm(ingot_model_context* context, int* changed);

/* Writes an output's shape in the last run, which has been waited for, to `sizes`. It is the
   described one, unless the output's size depends on data: the values then lie dense at the front.
 */
ingot_status ingot_model_output_shape(ingot_model_context* context, size_t output, int64_t* sizes);

/* Starts the model's random operators again from this seed. A new context has the seed 0, so give
   each of several its own. */
ingot_status ingot_model_seed(ingot_model_context* context, uint64_t seed);

/* These follow all that was queued, and wait. Reset gives all state its first value, as create
   does. `state` is a position in the offer's states, and `values` is in host or device memory. */
ingot_status ingot_model_reset(ingot_model_context* context);
ingot_status ingot_model_get_state(ingot_model_context* context, size_t state, void* values);
ingot_status ingot_model_set_state(ingot_model_context* context, size_t state, const void* values);

/* Why this thread's last failed call failed. */
const char* ingot_model_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
