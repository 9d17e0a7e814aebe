# Builds both examples: cmake -S examples -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(FluxlineExamples C Fortran)

find_package(MPI REQUIRED)
find_package(Fluxline 0.1 REQUIRED)

add_executable(stencil stencil/stencil.c)
target_link_libraries(stencil Fluxline::C MPI::MPI_C m)

add_executable(pic pic/pic.f90)
target_link_libraries(pic Fluxline::FortranMPI)
