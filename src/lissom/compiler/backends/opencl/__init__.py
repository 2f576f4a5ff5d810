"""The OpenCL back end. It only prints OpenCL C, and takes its schedules from `gpu`."""
