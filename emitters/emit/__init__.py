"""From a program to the bytes of a kmodel: where everything lies, and then the layers."""
