"""The name and version of the distribution whose interface this is."""

from lissom.onnxruntime.environment import API_VERSION

package_name, __version__ = "onnxruntime", API_VERSION
