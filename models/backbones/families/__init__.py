"""One file for each family of networks. The registry names them; nothing imports them until one is built."""
