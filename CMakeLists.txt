cmake_minimum_required(VERSION 3.16)
project(fewshot3d_ros)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
set(message_packages builtin_interfaces geometry_msgs sensor_msgs std_msgs vision_msgs)
foreach(package ${message_packages})
  find_package(${package} REQUIRED)
endforeach()

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/Support.msg
  srv/AddSupport.srv
  srv/ConfigureClass.srv
  srv/ListSupports.srv
  srv/RemoveSupport.srv
  DEPENDENCIES ${message_packages})
# CMake refuses to export an include path inside the source tree, which numpy's is when the venv lies here.
if(TARGET ${PROJECT_NAME}__rosidl_generator_py)
  set_property(TARGET ${PROJECT_NAME}__rosidl_generator_py PROPERTY INTERFACE_INCLUDE_DIRECTORIES "")
endif()

ament_python_install_package(fewshot3d_core)
# rosidl owns the Python package of this name and its top-level __init__.py; the modules and subpackages are added to it.
file(GLOB modules CONFIGURE_DEPENDS fewshot3d_ros/*.py)
list(FILTER modules EXCLUDE REGEX "/__init__[.]py$")
install(FILES ${modules} DESTINATION "${PYTHON_INSTALL_DIR}/${PROJECT_NAME}")
install(DIRECTORY fewshot3d_ros/inputs fewshot3d_ros/outputs fewshot3d_ros/teaching fewshot3d_ros/tools
  DESTINATION "${PYTHON_INSTALL_DIR}/${PROJECT_NAME}"
  PATTERN "__pycache__" EXCLUDE
  PATTERN "*.pyc" EXCLUDE)
install(PROGRAMS scripts/detector_node scripts/player_node DESTINATION lib/${PROJECT_NAME})
install(DIRECTORY launch config DESTINATION share/${PROJECT_NAME})

ament_export_dependencies(rosidl_default_runtime)
ament_package()
