// Checks and times the sm_90 templates. -DGROUP=n picks the cases; hopper_templates.sh runs all.
#include "tests/gpu/attention_cases.cuh"
#include "tests/gpu/product_cases.cuh"

using namespace ingot::rt;
using namespace ingot::rt::test;

namespace {

constexpr int Multiprocessors = 132;

[[maybe_unused]] constexpr WgmmaConfig single(int m, int n, int stages, int split_k = 1) {
  return {.tile_m = m, .tile_n = n, .consumers = m / 64, .stages = stages, .split_k = split_k};
}

[[maybe_unused]] constexpr WgmmaConfig shared(int m, int n, int stages, int cluster_m = 1,
                                              int blocks = Multiprocessors) {
  return {.tile_m = m,
          .tile_n = n,
          .consumers = m == 192  ? 3
                       : m == 64 ? 1
                                 : 2,
          .stages = stages,
          .cluster_m = cluster_m,
          .blocks = blocks};
}

[[maybe_unused]] constexpr WgmmaConfig alternating(int m, int n, int stages, int cluster_m = 1,
                                                   int blocks = Multiprocessors) {
  return {.tile_m = m,
          .tile_n = n,
          .consumers = 2,
          .stages = stages,
          .ping_pong = true,
          .cluster_m = cluster_m,
          .blocks = blocks};
}

template <ProductShape Shape, WgmmaConfig... Configs>
void product(const char* name) {
  check_product<Product<Half, Shape>, Configs...>(name);
}

template <ConvolutionShape Shape, WgmmaConfig... Configs>
void convolution(const char* name) {
  check_product<Convolution<Half, Shape>, Configs...>(name);
}

template <AttentionShape Shape, AttentionWgmmaConfig... Configs>
void attention(const char* name) {
  check_attention<Attention<Half, Shape>, Configs...>(name);
}

template <AttentionShape Shape, AttentionWgmmaConfig... Configs>
void spanned(const char* name) {
  check_attention<Spanned<Attention<Half, Shape>>, Configs...>(name);
}

using Flash = AttentionWgmmaConfig;

void run_group() {
#if GROUP == 0  // One tile a block: odd sizes, element types, lanes and parts.
  product<ProductShape{.m = 197, .n = 200, .k = 328, .tail = Tail::Residual}, single(64, 32, 6),
          single(64, 96, 2), single(128, 64, 3)>("odd");
  product<ProductShape{.m = 77, .n = 45, .k = 24, .batch = 3, .lanes = 1, .constant_b = false},
          single(64, 16, 1), single(64, 48, 2)>("batched");
  product<ProductShape{.m = 130, .n = 100, .k = 256, .lanes = 4, .tail = Tail::Gate},
          single(64, 96, 4)>("gate");
  check_product<Product<BFloat16, ProductShape{.m = 99, .n = 160, .k = 136}>, single(64, 160, 3)>(
      "bf16");
  check_product<Product<float, ProductShape{.m = 99, .n = 72, .k = 132, .lanes = 4}>,
                single(64, 48, 3)>("tf32");
#elif GROUP == 1  // Split k.
  product<ProductShape{.m = 197, .n = 200, .k = 712, .tail = Tail::Residual}, single(64, 32, 2, 8),
          single(64, 96, 3, 3), single(128, 64, 2, 2), single(64, 64, 3, 5)>("odd");
  product<ProductShape{.m = 70, .n = 50, .k = 512, .batch = 2, .lanes = 2, .constant_b = false},
          single(64, 48, 2, 4)>("batched");
  product<ProductShape{.m = 70, .n = 104, .k = 512, .tail = Tail::Gate}, single(64, 64, 4, 2)>(
      "gate");
#elif GROUP == 2  // Persistent grids with many tiles a block.
  product<ProductShape{.m = 2200, .n = 328, .k = 328, .batch = 2, .tail = Tail::Residual},
          shared(128, 128, 4, 1, 5), alternating(128, 128, 4, 1, 5), alternating(64, 64, 2, 1, 7),
          shared(256, 64, 3, 1, 4), shared(192, 128, 3, 1, 4)>("odd");
  product<ProductShape{.m = 1100, .n = 96, .k = 40}, alternating(64, 96, 5, 1, 3)>("one step");
#elif GROUP == 3  // Multicast.
  product<ProductShape{.m = 2100, .n = 328, .k = 328, .batch = 2, .constant_b = false},
          shared(128, 256, 4, 2, 6), alternating(128, 128, 4, 2, 6), shared(64, 32, 6, 2, 0)>(
      "odd");
  product<ProductShape{.m = 300, .n = 64, .k = 200, .gathered = true}, shared(128, 64, 3, 2, 2)>(
      "gathered");
#elif GROUP == 4  // Windows by the copy engine.
  convolution<ConvolutionShape{3, 13, 17, 64, 72, 3}, single(64, 32, 4), single(64, 64, 3, 3),
              alternating(128, 64, 4, 2, 2)>("3x3");
  convolution<ConvolutionShape{.images = 2,
                               .height = 14,
                               .width = 18,
                               .channels = 128,
                               .filters = 64,
                               .window = 3,
                               .stride = 2},
              single(64, 64, 4)>("3x3 stride 2");
  convolution<ConvolutionShape{.images = 2,
                               .height = 14,
                               .width = 14,
                               .channels = 64,
                               .filters = 64,
                               .window = 1,
                               .stride = 2},
              single(128, 64, 1)>("1x1 stride 2");
  convolution<ConvolutionShape{.images = 2,
                               .height = 19,
                               .width = 23,
                               .channels = 64,
                               .filters = 32,
                               .window = 3,
                               .pad = 3,
                               .dilation = 2,
                               .stride_x = 3,
                               .pad_x = 0,
                               .spare_channels = 24},
              single(64, 32, 4)>("dilated, uneven");
#elif GROUP == 5  // Gathered A.
  convolution<ConvolutionShape{.images = 3,
                               .height = 13,
                               .width = 17,
                               .channels = 24,
                               .filters = 72,
                               .window = 3,
                               .gathered = true},
              single(64, 32, 4), single(64, 64, 2, 2), single(128, 96, 2),
              alternating(128, 64, 3, 1, 2)>("3x3");
  convolution<ConvolutionShape{.images = 64,
                               .height = 112,
                               .width = 112,
                               .channels = 16,
                               .filters = 64,
                               .window = 4,
                               .pad = 1,
                               .gathered = true},
              alternating(128, 64, 8), shared(128, 64, 4, 1, 2 * Multiprocessors),
              shared(256, 64, 5)>("stem");
#elif GROUP == 6
  product<ProductShape{.m = 8192, .n = 4096, .k = 1024, .tail = Tail::Gelu}, shared(128, 256, 4, 2),
          alternating(128, 128, 7), alternating(128, 128, 7, 2), alternating(64, 256, 5, 2)>(
      "8192x4096x1024 gelu");
#elif GROUP == 7
  product<ProductShape{.m = 12288, .n = 768, .k = 3072, .tail = Tail::Residual},
          shared(128, 256, 4), shared(128, 256, 4, 2), shared(128, 192, 5, 2), shared(256, 128, 4),
          alternating(128, 128, 7), alternating(128, 128, 7, 2)>("12288x768x3072 residual");
#elif GROUP == 8
  product<ProductShape{.m = 12288, .n = 2304, .k = 768}, shared(128, 256, 4, 2),
          alternating(128, 128, 7, 2), alternating(128, 192, 5, 2)>("12288x2304x768");
  product<ProductShape{.m = 4096, .n = 8192, .k = 4096, .tail = Tail::Gate}, shared(128, 256, 4),
          shared(128, 256, 4, 2), alternating(128, 128, 7, 2)>("4096x8192x4096 gate");
#elif GROUP == 9
  convolution<ConvolutionShape{64, 56, 56, 64, 64, 3}, alternating(128, 64, 8),
              alternating(256, 64, 5), shared(256, 64, 5)>("3x3 56x56x64");
  convolution<ConvolutionShape{64, 28, 28, 128, 128, 3}, alternating(128, 128, 7, 2),
              shared(192, 128, 5)>("3x3 28x28x128");
  convolution<ConvolutionShape{64, 14, 14, 256, 256, 3}, shared(128, 256, 4), shared(192, 128, 5)>(
      "3x3 14x14x256");
#elif GROUP == 10
  product<ProductShape{.m = 200704, .n = 256, .k = 64, .tail = Tail::Residual},
          alternating(128, 128, 4), alternating(64, 256, 4), alternating(64, 128, 6),
          shared(128, 128, 4), shared(64, 64, 4, 1, 3 * Multiprocessors), single(64, 64, 1)>(
      "200704x256x64 residual");
  product<ProductShape{.m = 200704, .n = 64, .k = 256}, alternating(128, 64, 8)>("200704x64x256");
#elif GROUP == 11  // Batch 1.
  product<ProductShape{.m = 128, .n = 2304, .k = 768, .lanes = 4}, single(64, 48, 12),
          single(64, 48, 7), single(64, 96, 6, 2)>("128x2304x768");
  product<ProductShape{.m = 128, .n = 768, .k = 3072, .lanes = 4, .tail = Tail::Residual},
          single(64, 48, 12, 4), single(64, 48, 6, 4), single(64, 96, 6, 8)>("128x768x3072");
  convolution<ConvolutionShape{1, 14, 14, 256, 256, 3}, single(64, 32, 9, 4), single(64, 64, 5, 8)>(
      "3x3 14x14x256");
#elif GROUP == 12  // Attention: odd sizes and depths.
  attention<AttentionShape{.heads = 6, .queries = 197, .keys = 333, .depth = 64, .share = 3},
            Flash{1, 64, 2}, Flash{2, 128, 1}, Flash{3, 96, 3, 2}, Flash{3, 96, 2, 2, true}>("odd");
  attention<
      AttentionShape{
          .heads = 2, .queries = 70, .keys = 131, .depth = 40, .value_depth = 72, .masked = true},
      Flash{1, 64, 2}>("small depths");
  attention<AttentionShape{.heads = 5, .queries = 140, .keys = 75, .depth = 24, .value_depth = 8},
            Flash{1, 64, 2}, Flash{2, 80, 2, 3, true}>("narrow heads");
  attention<AttentionShape{.heads = 2, .queries = 150, .keys = 200, .depth = 256},
            Flash{2, 64, 2, 3}>("deep");
  check_attention<
      Attention<BFloat16, AttentionShape{.heads = 2, .queries = 99, .keys = 99, .depth = 128}>,
      Flash{2, 64, 2}>("bf16");
#elif GROUP == 13  // Attention: bands and hidden rows.
  attention<AttentionShape{.heads = 20, .queries = 500, .keys = 500, .depth = 64, .band_high = 1},
            Flash{1, 64, 2, 7}, Flash{2, 128, 2, 7}, Flash{2, 128, 2, 7, true}>("causal");
  attention<AttentionShape{.heads = 2,
                           .queries = 700,
                           .keys = 401,
                           .depth = 64,
                           .band_low = -150,
                           .band_high = -20,
                           .masked = true},
            Flash{2, 64, 2, 3}, Flash{2, 64, 2, 3, true}>("window, zero rows");
  attention<AttentionShape{.heads = 2,
                           .queries = 300,
                           .keys = 130,
                           .depth = 64,
                           .band_high = -140,
                           .zero_hidden_rows = false},
            Flash{2, 64, 2}>("NaN rows");
#elif GROUP == 14
  attention<
      AttentionShape{
          .images = 32, .heads = 12, .queries = 384, .keys = 384, .depth = 64, .masked = true},
      Flash{1, 128, 2}, Flash{2, 128, 3}, Flash{3, 64, 4}, Flash{3, 96, 4}, Flash{3, 128, 3}>(
      "384x384x384x64 masked");
  attention<AttentionShape{
                .images = 1, .heads = 12, .queries = 128, .keys = 128, .depth = 64, .masked = true},
            Flash{1, 128, 1}>("12x128x128x64 masked");
#elif GROUP == 15
  attention<AttentionShape{.images = 32, .heads = 12, .queries = 197, .keys = 197, .depth = 64},
            Flash{1, 208, 1}, Flash{2, 208, 2}, Flash{2, 112, 4}, Flash{2, 112, 4, 0, true}>(
      "384x197x197x64");
  attention<
      AttentionShape{
          .images = 1, .heads = 32, .queries = 4096, .keys = 4096, .depth = 128, .band_high = 1},
      Flash{2, 128, 2}, Flash{2, 128, 3}>("32x4096x4096x128 causal");
  attention<AttentionShape{
                .images = 1, .heads = 12, .queries = 512, .keys = 512, .depth = 64, .band_high = 1},
            Flash{1, 128, 4}>("12x512x512x64 causal");
#elif GROUP == 16  // Masks with spans. The cost model is fitted to these two groups.
  spanned<AttentionShape{.images = 32,
                         .heads = 12,
                         .queries = 384,
                         .keys = 384,
                         .depth = 64,
                         .masked = true,
                         .shortest = 375},
          Flash{1, 128, 2}, Flash{2, 128, 2}, Flash{3, 96, 4}, Flash{3, 64, 6},
          Flash{3, 128, 4, 0, true}>("384x384x384x64 spans");
  spanned<AttentionShape{.images = 64,
                         .heads = 12,
                         .queries = 512,
                         .keys = 512,
                         .depth = 32,
                         .masked = true,
                         .shortest = 8},
          Flash{1, 64, 3}, Flash{1, 128, 2}, Flash{3, 128, 4, 0, true}>("768x512x512x32 ragged");
#elif GROUP == 17
  attention<AttentionShape{.heads = 32, .queries = 4096, .keys = 4096, .depth = 64},
            Flash{1, 128, 2}, Flash{2, 128, 3}, Flash{3, 128, 2}>("64x4096x4096x64");
  attention<AttentionShape{.images = 1, .heads = 16, .queries = 8192, .keys = 8192, .depth = 128},
            Flash{2, 128, 2}>("16x8192x8192x128");
  attention<AttentionShape{.heads = 8, .queries = 4096, .keys = 4096, .depth = 40},
            Flash{1, 128, 2}, Flash{3, 128, 3}>("16x4096x4096x40");
#else
#error "GROUP must be from 0 to 17"
#endif
}

}  // namespace

int main() {
  run_group();
  return failures == 0 ? 0 : 1;
}
