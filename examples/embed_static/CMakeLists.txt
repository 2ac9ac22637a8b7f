# After `make install`:
#     cmake -B build -DFIBER_VM=lua5.4 && cmake --build build && build/host script.lua
cmake_minimum_required(VERSION 3.13)
project(host C)

set(FIBER_VM lua5.4 CACHE STRING "lua5.4, lua5.5 or luajit")

find_package(PkgConfig REQUIRED)
pkg_check_modules(FIBER REQUIRED IMPORTED_TARGET fiber-${FIBER_VM})

add_executable(host host.c)
target_link_libraries(host PkgConfig::FIBER)
