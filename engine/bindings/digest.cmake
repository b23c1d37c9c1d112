# Writes the digest of the engine's sources into OUTPUT. harness/support/engine.py works out the same one, and
# refuses an extension that was built from other sources.
set(digests "")
foreach(source IN LISTS SOURCES)
  file(SHA256 ${source} digest)
  list(APPEND digests ${digest})
endforeach()
list(SORT digests)
string(SHA256 digest "${digests}")
file(WRITE ${OUTPUT} "extern const char* const SOURCE_DIGEST = \"${digest}\";\n")
