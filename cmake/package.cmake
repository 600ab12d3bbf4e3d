# Installs bin/ingot with the libraries that it needs, but for glibc's, so that it runs anywhere.
# RPATH, unlike RUNPATH, also serves the libraries' own dependencies.
set_target_properties(ingot PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
target_link_options(ingot PRIVATE LINKER:--disable-new-dtags LINKER:--as-needed)

# Library paths are normalized either way; choosing silences a warning.
install(CODE [[
  if(POLICY CMP0207)
    cmake_policy(SET CMP0207 NEW)
  endif()
]])
install(TARGETS ingot RUNTIME_DEPENDENCY_SET libraries DESTINATION bin)
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /lib OUTPUT_VARIABLE library_folders)
install(
  RUNTIME_DEPENDENCY_SET libraries
  DESTINATION lib
  DIRECTORIES ${library_folders}
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread)\\.so")

install(FILES cmake/IngotConfig.cmake DESTINATION lib/cmake/Ingot)
install(DIRECTORY examples DESTINATION share/ingot PATTERN __pycache__ EXCLUDE)
