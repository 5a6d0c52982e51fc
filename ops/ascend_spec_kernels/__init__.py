"""The C++ sources of the AscendC ops, installed as `ascend_spec_kernels` for a later build."""
