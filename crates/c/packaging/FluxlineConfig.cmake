# find_package(Fluxline) defines Fluxline::C. Where Fortran is enabled it defines Fluxline::Fortran
# and, after find_package(MPI), Fluxline::FortranMPI. Those two are compiled with the project, since
# a module fits only the compiler and the MPI that made it.
get_filename_component(_fluxline "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET Fluxline::C)
  add_library(Fluxline::C SHARED IMPORTED)
  set_target_properties(Fluxline::C PROPERTIES
    IMPORTED_LOCATION "${_fluxline}/lib/libfluxline.so.1"
    IMPORTED_SONAME libfluxline.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_fluxline}/include")
endif()

function(_fluxline_module name source)
  set(modules "${CMAKE_CURRENT_BINARY_DIR}/fluxline_modules/${name}")
  add_library(Fluxline${name} STATIC EXCLUDE_FROM_ALL "${_fluxline}/share/fluxline/${source}")
  set_target_properties(Fluxline${name} PROPERTIES
    Fortran_MODULE_DIRECTORY "${modules}"
    POSITION_INDEPENDENT_CODE ON)
  target_include_directories(Fluxline${name} PUBLIC "${modules}")
  target_link_libraries(Fluxline${name} PUBLIC ${ARGN})
  add_library(Fluxline::${name} ALIAS Fluxline${name})
endfunction()

if(CMAKE_Fortran_COMPILER_LOADED AND NOT TARGET Fluxline::Fortran)
  _fluxline_module(Fortran fluxline.F90 Fluxline::C)
endif()
if(TARGET MPI::MPI_Fortran AND NOT TARGET Fluxline::FortranMPI)
  _fluxline_module(FortranMPI fluxline_mpi.f90 Fluxline::Fortran MPI::MPI_Fortran)
endif()
