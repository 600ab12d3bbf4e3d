# Put the program beside this file first:  ingot compile MODEL.onnx --target l4 --server -o model
# The base needs a glibc as new as the one that the program was built against, and nothing of CUDA:
# NVIDIA's container runtime brings the driver.
FROM ubuntu:24.04
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute
COPY model /model
USER 65532:65532
EXPOSE 8000
ENTRYPOINT ["/model", "--serve", "0.0.0.0:8000"]
