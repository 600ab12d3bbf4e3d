# The wheel's build. It holds what `./dev package` makes, and so reuses a checkout's own build.
cmake_minimum_required(VERSION 3.25)
project(ingot_wheel LANGUAGES NONE)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
cmake_path(GET Python_EXECUTABLE PARENT_PATH python_folder)
set(package ${root}/build/ingot-${SKBUILD_PROJECT_VERSION}-linux-x86_64)

# On a machine with no conda, ./dev sets up its tools with this Python's py-rattler.
add_custom_target(
  compiler ALL
  COMMAND ${CMAKE_COMMAND} -E env --unset=CMAKE_GENERATOR "PATH=${python_folder}:$ENV{PATH}"
          ${root}/dev package
  USES_TERMINAL VERBATIM)

install(PROGRAMS ${package}/bin/ingot DESTINATION ingot/toolchain/bin)
# A wheel holds no links, so each library goes in once, under the name that is asked for.
install(CODE "set(folder [[${package}/lib]])")
install(CODE [[
  file(GLOB libraries ${folder}/*.so*)
  foreach(library ${libraries})
    if(IS_SYMLINK ${library})
      file(READ_SYMLINK ${library} target)
      list(REMOVE_ITEM libraries ${folder}/${target})
    endif()
  endforeach()
  file(MAKE_DIRECTORY ${CMAKE_INSTALL_PREFIX}/ingot/toolchain/lib)
  foreach(library ${libraries})
    cmake_path(GET library FILENAME name)
    file(COPY_FILE ${library} ${CMAKE_INSTALL_PREFIX}/ingot/toolchain/lib/${name})
  endforeach()
]])
