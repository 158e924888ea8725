# What camera:=NAME sets at launch: the driver's default topics, and the frame that RViz starts in.
# docs/cameras.md says how to start each driver.
realsense:
  prefix: /camera/camera
  frame: camera_link
  topics:
    depth_topic: aligned_depth_to_color/image_raw
    depth_info_topic: aligned_depth_to_color/camera_info
    color_topic: color/image_raw
    color_info_topic: color/camera_info

orbbec:
  prefix: /camera
  frame: camera_link
  topics:
    depth_topic: depth/image_raw
    depth_info_topic: depth/camera_info
    color_topic: color/image_raw
    color_info_topic: color/camera_info

zed:
  prefix: /zed/zed_node
  frame: zed_camera_link
  topics:
    depth_topic: depth/depth_registered
    depth_info_topic: depth/camera_info
    color_topic: rgb/color/rect/image
    color_info_topic: rgb/color/rect/camera_info

# zed-ros2-wrapper before 5.1.
zed_legacy:
  prefix: /zed/zed_node
  frame: zed_camera_link
  topics:
    depth_topic: depth/depth_registered
    depth_info_topic: depth/camera_info
    color_topic: rgb/image_rect_color
    color_info_topic: rgb/camera_info

# depthai-ros 2.
oak:
  prefix: /oak
  frame: oak-d-base-frame
  topics:
    depth_topic: stereo/image_raw
    depth_info_topic: stereo/camera_info
    color_topic: rgb/image_rect
    color_info_topic: rgb/camera_info

# depthai-ros 3 has no rgb/image_rect: it undistorts rgb/image_raw on the device.
oak_v3:
  prefix: /oak
  frame: oak_parent_frame
  topics:
    depth_topic: stereo/image_raw
    depth_info_topic: stereo/camera_info
    color_topic: rgb/image_raw
    color_info_topic: rgb/camera_info

gazebo:
  prefix: /rgbd_camera
  frame: rgbd_camera/link/rgbd_camera
  parameters:
    use_sim_time: true
  topics:
    depth_topic: depth_image
    depth_info_topic: camera_info
    color_topic: image
    color_info_topic: camera_info
