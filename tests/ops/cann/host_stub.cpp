// As CANN's generated stub does, this asks the runtime for the chip as soon as it is loaded.
extern "C" const char* aclrtGetSocName();

const char* chip = aclrtGetSocName();
