from caffe_bridge.cli import main

main()
